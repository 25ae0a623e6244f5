"""Sorts what the mods and the stubs say while a test file runs."""

from modhost._base.records import Notice
from modhost.testing._script.records import TEST_MOD, Listener
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS

_MISRETURN = "returned the wrong shape ("


class Journal:
    def __init__(self, listener: Listener) -> None:
        self.faults: list[str] = []  # Of the test's own stubs. They fail it.
        self.reports: list[str] = []  # Shown only if the test fails.
        self.unhandled: list[str] = []
        self._listener = listener

    def hear(self, notice: Notice) -> None:
        mod, text, level = notice.mod, notice.text, notice.details.get("level")
        if notice.kind == "failure":
            event = notice.details["event"]
            fate = (
                "failed, and the event was refused" if notice.details["refused"] else "was skipped"
            )
            traceback = notice.details.get("traceback", "")
            self.reports.append(f"{mod}'s {event} hook {fate}: {mod}: {text}\n{traceback}".rstrip())
            if mod == TEST_MOD:
                self._judge_stub(event, text)
        elif level == "unhandled":
            self.unhandled.append(f"{mod}: {text}")
        elif mod == TEST_MOD:
            self._listener.on_output(text)
        elif level == "debug":
            self.reports.append(text)
        else:
            self._listener.on_output(f"[{mod}] {text}")

    def _judge_stub(self, name: str, why: str) -> None:
        """A stub that throws is only skipped, unless what it threw is a failed `expect`."""
        streams = name in EVENTS and EVENTS[name].stream
        if why == f"{_MISRETURN}no result)" and name in CALLS and CALLS[name].void:
            return  # Nobody waits for that answer.
        if why.startswith(_MISRETURN) and name not in ("engine.create", "ui.resolve"):
            self.faults.append(f"the test's {name} hook returned {why[len(_MISRETURN) : -1]}")
        elif why.startswith("threw AssertionError") and not streams:
            self.faults.append(f"in the test's {name} hook: {why.removeprefix('threw ')}")
