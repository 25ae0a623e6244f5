"""Finds the request that a malformed reply was meant for, so that its client gets an answer."""

import re
from collections.abc import Awaitable, Callable

import anyio

from modhost.integrations._mcp.messages import PARSE_ERROR, object_at

# A line that only looks like a reply, such as a log of one, is soon followed by the real reply.
_GRACE_SECONDS = 1
_ID = re.compile(rb""""id"\s*:\s*"?([^\s",}]{1,200})""")
_MARK = re.compile(rb'"(?:jsonrpc|result|error)"\s*:')
_START = re.compile(rb'\s*\{\s*"(?:jsonrpc|result|error)"')


class BrokenReplies:
    """`waiting()` gives the keys of the unanswered requests, and `fail(key)` answers one."""

    def __init__(
        self, waiting: Callable[[], set[str]], fail: Callable[[str], Awaitable[None]]
    ) -> None:
        self._waiting = waiting
        self._fail = fail
        self._suspects: list[set[str]] = []  # For each such reply, the requests that it may be for.

    def suspects(self, line: bytes, message: object) -> set[str]:
        """`message` is what the line parsed as, if anything."""
        if isinstance(message, dict):
            # Some servers answer notifications too, with no id, and that is nobody's reply.
            unreadable = object_at(message, "error").get("code") == PARSE_ERROR
            lost = message.get("id") is None and (unreadable or object_at(message, "result"))
            return self._waiting() if lost else set()
        if b'"method"' in line[:200] or not _MARK.search(line):
            return set()
        ids = {found.decode(errors="replace") for found in _ID.findall(line)}
        return ids & self._waiting() or (self._waiting() if _START.match(line) else set())

    async def give_up(self, suspects: set[str]) -> None:
        """Wait until the others are answered, and fail the requests that are left."""
        if len(self._suspects) >= len(self._waiting()) and suspects in self._suspects:
            return
        self._suspects.append(suspects)
        try:
            while True:
                await anyio.sleep(_GRACE_SECONDS)
                waiting = self._waiting()
                left = suspects & waiting
                if len(left) <= sum(set() < each & waiting <= left for each in self._suspects):
                    break
            for key in left:
                await self._fail(key)
        finally:
            self._suspects.remove(suspects)
