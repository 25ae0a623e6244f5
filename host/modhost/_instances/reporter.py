"""Passes what a mod prints, and news of its failures, to the embedder or to the log."""

from collections import Counter
from typing import Any

from modhost._base.callbacks import Callbacks
from modhost._base.log import log
from modhost._base.records import Caller, Notice
from modhost._base.text import Pieces, printable, redacted
from modhost_abi.chain.environment import LOG_LINE_BYTES
from modhost_abi.chain.meter import Bucket
from modhost_abi.limits import Limits
from modhost_abi.wire.records import Failure

_LEVELS = {"debug": "debug", "warning": "warning", "error": "error", "unhandled": "error"}


class Reporter:
    """One instance's. No text leaves it with a sensitive option in it."""

    __slots__ = ("_callbacks", "_caller", "_failures", "_rate", "_reported", "_secrets")

    def __init__(
        self,
        caller: Caller,
        secrets: Pieces,
        callbacks: Callbacks,
        failures: Counter[str],
        limits: Limits,
    ) -> None:
        self._caller = caller
        self._secrets = secrets
        self._callbacks = callbacks
        self._failures = failures  # Its tenant's, by cause.
        self._rate = Bucket(limits.log_bytes_per_second)
        self._reported: tuple[tuple[str, str], ...] = ()

    def hide(self, text: str) -> str:
        return redacted(text, self._secrets)

    def has_room_for(self, size: int) -> bool:
        size += LOG_LINE_BYTES
        return self._rate.take(size) and self._callbacks.share.log_rate.take(size)

    def say(self, kind: str, text: str, **details: Any) -> None:
        caller, text = self._caller, self.hide(text)
        if self._callbacks.on_say is not None:
            self._callbacks.on_say(caller, kind, text)
        if self._callbacks.on_notice is not None:
            self._callbacks.notify(Notice(kind, caller.mod, text, details))
        else:
            write = getattr(log, _LEVELS.get(details.get("level", ""), "info"))
            write(f"mod {kind}", tenant=caller.tenant, mod=caller.mod, text=printable(text))

    def print(self, text: str, level: str) -> None:
        """A line from the guest, whose own rate the worker has checked."""
        if self._callbacks.share.log_rate.take(len(text) + LOG_LINE_BYTES):
            self.say("output", text, level=level)

    def report(self, event: str, failure: Failure, refused: bool) -> None:
        caller, text = self._caller, self.hide(str(failure))
        self._failures[failure.cause] += 1
        if first := (event, failure.cause) not in self._reported:
            # A hook that fails on every event would drown the log.
            self._reported += ((event, failure.cause),)
            where = {"tenant": caller.tenant, "mod": caller.mod, "on": event}
            log.warning("hook failed", **where, refused=refused, reason=printable(text))
        if self._callbacks.on_notice is not None and (first or self.has_room_for(len(text))):
            details = {"event": event, "cause": failure.cause, "refused": refused}
            if failure.traceback and (first or self.has_room_for(len(failure.traceback))):
                details["traceback"] = self.hide(failure.traceback)
            self._callbacks.notify(Notice("failure", caller.mod, text, details))
