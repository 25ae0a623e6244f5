"""Keeps a broken hook from passing for a refusal."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from modhost._base.notices import describe_notice
from modhost._base.records import Notice


class Failures:
    """The failures of one test's mods: hooks that nothing caught, crashes, and stray errors."""

    def __init__(self) -> None:
        self._unexpected: list[Notice] = []
        self._expectations: list[tuple[re.Pattern[str], list[Notice]]] = []

    def hear(self, notice: Notice) -> None:
        if notice.kind == "failure" or notice.details.get("level") == "unhandled":
            heard = (seen for pattern, seen in self._expectations if pattern.search(notice.text))
            next(heard, self._unexpected).append(notice)

    @contextmanager
    def expecting(self, match: str) -> Iterator[list[Notice]]:
        __tracebackhide__ = True
        seen: list[Notice] = []
        self._expectations.insert(0, (re.compile(match), seen))
        try:
            yield seen
        finally:
            del self._expectations[0]
        if not seen:
            raise AssertionError(f"no hook failed with {match!r}" if match else "no hook failed")

    def forget(self) -> None:
        self._unexpected = []

    def check(self) -> None:
        __tracebackhide__ = True
        unexpected, self._unexpected = self._unexpected, []
        if unexpected:
            remedy = "If that is meant, do it inside `with modkit.expect_failure():`"
            lines = (line for notice in unexpected for line in describe_notice(notice))
            raise AssertionError("\n".join([*lines, remedy]))
