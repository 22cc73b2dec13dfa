"""Threads that run only when the test says so, and one at a time, so that an interleaving can be repeated."""

import threading


class Killed(BaseException):
    pass


class _Thread(threading.Thread):
    def __init__(self, work, paused):
        super().__init__(daemon=True)
        self.work, self.paused, self.go = work, paused, threading.Semaphore(0)
        self.has_ended = self.is_killed = False
        # The request that it has sent, if the server has not had it yet.
        self.request = None

    def run(self):
        self.go.acquire()
        try:
            self.work()
        finally:
            self.has_ended = True
            self.paused.release()


class Lockstep:
    """With `hold` false, `spawn` simply calls its function."""

    def __init__(self):
        self.hold, self.threads, self._paused = False, [], threading.Semaphore(0)

    def spawn(self, work):
        if not self.hold:
            work()
            return
        self.threads.append(thread := _Thread(work, self._paused))
        thread.start()

    def pause(self, request=None):
        """In one of the threads, wait for `advance`. Elsewhere it does nothing."""
        if isinstance(thread := threading.current_thread(), _Thread):
            if not thread.is_killed:
                thread.request = request
                self._paused.release()
                thread.go.acquire()
            if thread.is_killed:
                raise Killed

    def advance(self, thread):
        """Let it run to its next `pause`, or its end."""
        thread.go.release()
        self._paused.acquire()
        if thread.has_ended:
            self.threads.remove(thread)

    def finish(self):
        while self.threads:
            self.advance(self.threads[0])

    def kill(self):
        """Returns the requests that were on their way."""
        requests = [thread.request for thread in self.threads if thread.request]
        for thread in self.threads:
            thread.is_killed = True
        self.finish()
        return requests
