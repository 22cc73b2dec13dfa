"""The long-running reconciler, with the servers and the threads that go with it."""
