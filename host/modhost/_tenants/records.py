"""Makes records of what a session's mods decide, print and fail at."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from modhost._base.records import Caller, Record, RecordKind
from modhost._base.tasks import Tasks
from modhost._dispatch.host_dispatch import HostDispatch
from modhost._tenants.metering import TenantMeter
from modhost_abi.events.event import Event
from modhost_abi.values import Value

_TEXT_CHARACTERS = 2_000
_LOGGED = ("log", "output")


class RunFacts(NamedTuple):
    event: str = ""
    call: str = ""
    action: str = ""
    cpu_ms: float = 0


_NO_RUN = RunFacts()


class Audit:
    """Where one host's records go, besides each tenant's own recent ones."""

    __slots__ = ("_tasks", "contents", "on_record")

    def __init__(
        self, tasks: Tasks, on_record: Callable[[Record], object] | None, contents: bool
    ) -> None:
        self._tasks = tasks
        self.on_record = on_record
        self.contents = contents and on_record is not None

    def send(self, records: list[Record], e: Value | None, result: Value | None) -> None:
        if self.contents and e:
            # They share one copy, since a mod can cause thousands of records.
            fields, answer = e.copy(), result.copy() if result else None
            records = [replace(each, e=fields, result=answer) for each in records]
        self._tasks.notify(self.on_record, *records)


class Recorder:
    """One session's."""

    __slots__ = ("_account", "_audit", "_session", "_shadow", "private")

    def __init__(
        self, audit: Audit, account: TenantMeter, session: str, shadow: bool = False
    ) -> None:
        self.private: frozenset[str] = frozenset()  # Ids whose records are not for the tenant.
        self._audit = audit
        self._account = account
        self._session = session
        self._shadow = shadow

    def dispatched(self, dispatch: HostDispatch, e: Value, result: Value | None) -> None:
        account, log, event = self._account, dispatch.log, dispatch.event
        account.spend(sum([entry.cpu for entry in log]))
        dull = ("missed", "passed") if self._audit.on_record is None else ("missed",)
        entries = [x for x in log if x.action not in dull or (x.reason and x.action != "missed")]
        if not entries:
            return
        instances = {each.name: each for each in dispatch.route.instances.values()}
        now, call = time.time(), call_of(event, e, dispatch.ancestry.dispatch)
        records = []
        for entry in entries:
            if (instance := instances.get(entry.mod)) is not None:
                mod = instance.caller
                text = entry.reason and instance.reporter.hide(entry.reason)[:_TEXT_CHARACTERS]
                record = Record(
                    now,
                    "failure" if text else "decision",
                    account.tenant,
                    self._session,
                    mod.mod,
                    mod.mod_id,
                    mod.version,
                    self._shadow,
                    text,
                    event.name,
                    call,
                    entry.action,
                    entry.cpu / 1e6,
                )
                records.append(record)
        self._keep(records, e, result)

    def said(self, caller: Caller, kind: str, text: str) -> None:
        if kind in _LOGGED:
            self.add(caller, "log", text)
        elif self._shadow:
            self.add(caller, "blocked", f"ui.{kind}")

    def add(
        self,
        mod: Caller | None,
        kind: RecordKind,
        text: str,
        run: RunFacts = _NO_RUN,
        e: Value | None = None,
        result: Value | None = None,
    ) -> None:
        account = self._account
        name, id, version = (mod.mod, mod.mod_id, mod.version) if mod else ("", "", None)
        whose = (account.tenant, self._session, name, id, version, self._shadow)
        record = Record(time.time(), kind, *whose, text[:_TEXT_CHARACTERS], *run)
        self._keep([record], e, result)

    def _keep(self, records: list[Record], e: Value | None, result: Value | None) -> None:
        for each in records:
            # Passes would crowd out all else.
            is_pass = each.action == "passed" and each.kind == "decision"
            if not is_pass and each.mod_id not in self.private:
                self._account.records.append(each)
        if self._audit.on_record is not None:
            self._audit.send(records, e, result)


def call_of(event: Event, e: Value, dispatch: int) -> str:
    """A tool call's id, so that records can be matched with the transcript."""
    if event.name.startswith("tool.") and isinstance(id := e.data.get("tool_use_id"), str):
        return id[:200]
    return str(dispatch or "")
