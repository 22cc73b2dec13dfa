"""The requests for a part of one log."""

from jobtracker.domain.errors import UserError
from jobtracker.domain.requests import logs as r
from jobtracker.domain.states import JobId
from jobtracker.queries import log_lines
from jobtracker.queries.logs import find_run
from jobtracker.service.context import Service


class LogService(Service, r.LogRequests):
    def read_log_window(self, id: JobId, query: r.WindowQuery) -> r.LogWindow:
        if "before" in query and "after" in query:
            raise UserError("before and after ask for different lines. Give one of them.")
        if not 0 <= (count := query.get("lines", r.DEFAULT_LINES)) <= r.MOST_LINES:
            raise UserError(f"lines is {count}. Give a number from 0 to {r.MOST_LINES}.")
        log, ended, note = find_run(self.context.view, id, query)
        if log is None:
            window = log_lines.Window([], 0)
        elif "after" in query:
            window = log_lines.lines_after(log, query["after"], count, ended=ended)
        else:
            window = log_lines.lines_before(log, query.get("before"), count, ended=ended)
        return {
            "lines": [{"offset": line.offset, "text": line.text, "marker": line.is_marker} for line in window.lines],
            "next": window.next_offset,
            "unfinished": window.unfinished,
            "more": window.more,
            "size": log.size() if log else 0,
            "ended": ended,
            "note": note,
        }

    def search_log(self, id: JobId, query: r.SearchQuery) -> r.LogMatches:
        if not 0 < len(text := query["text"]) <= r.LONGEST_SEARCH or "\n" in text or "\r" in text:
            raise UserError(f"A search is for 1 to {r.LONGEST_SEARCH} characters on one line. Give such a text.")
        if (log := find_run(self.context.view, id, query).log) is None:
            return {"offsets": [], "next": 0, "more": False, "size": 0}
        offsets, next_offset, more = log_lines.search(log, text, query.get("after", 0), r.MOST_MATCHES)
        return {"offsets": offsets, "next": next_offset, "more": more, "size": log.size()}
