"""One numbered environment of a mod, as the supervisor knows it."""

from collections.abc import Iterator, Mapping
from time import monotonic_ns, thread_time_ns
from types import MappingProxyType
from typing import Any, Protocol

import anyio

from modhost._base.records import Caller, Registration
from modhost._base.tasks import Tasks
from modhost._instances.accounts import Tally
from modhost._instances.native import Native
from modhost._instances.program import ModSpec
from modhost._instances.reporter import Reporter
from modhost._process.process import Process
from modhost._process.templates import TemplateHandle
from modhost._store import Space
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.limits import Limits
from modhost_abi.values import NOTHING, Value
from modhost_abi.wire import frames, large
from modhost_abi.wire.kinds import LOAD
from modhost_abi.wire.records import UNLOADED, Ancestry, Failure, Outcome, Rejection

_EMPTY: Mapping[str, Any] = MappingProxyType({})
_NO_HOOKS = HookTable()
_NO_NOUNS: frozenset[str] = frozenset()


class CallServer(Protocol):
    """Serves one instance's `$` calls."""

    def prepare(self, request: frames.Request) -> Iterator[None]: ...

    def serve(self, request: frames.Request) -> None: ...

    def pull(self, id: int) -> None: ...

    def cancel(self, id: int) -> None: ...

    def stop_intervals(self) -> None: ...

    def close(self) -> None:
        """Cancel every call, and give back all that the instance held."""

    @property
    def waits_in_line(self) -> bool:
        """Whether a call is queued for something that all tenants share."""


class Owner(Protocol):
    """Decides what becomes of a mod when something happens to one of its instances."""

    def on_hooks(self, instance: "Instance", hooks: HookTable) -> None:
        """It called `on` after `register` had returned. `hooks` is the whole table."""

    def on_death(self, instance: "Instance", failure: Failure) -> None: ...

    def on_blame(self, instance: "Instance", failure: Failure) -> None:
        """It killed or hung its worker."""


class Surroundings(Protocol):
    """What an instance needs of its session."""

    def call_server(self, instance: "Instance") -> CallServer: ...

    def note_refusal(self, dispatch: int, failure: Failure) -> None: ...

    def forget(self, instance: "Instance") -> None: ...


class Instance:
    __slots__ = (
        "_calls",
        "_closed",
        "_death",
        "_invocations",
        "_invoked",
        "_loading",
        "_slot",
        "_surroundings",
        "_tallies",
        "awaited",
        "caller",
        "commands",
        "hooks",
        "host_cpu",
        "methods",
        "name",
        "native",
        "number",
        "owner",
        "process",
        "registered",
        "reporter",
        "spec",
        "store",
        "template",
        "tool_values",
        "tools",
        "withheld",
    )

    def __init__(
        self,
        number: int,
        spec: ModSpec,
        caller: Caller,
        reporter: Reporter,
        store: Space,
        owner: Owner,
        surroundings: Surroundings,
        tallies: tuple[Tally, ...],
    ) -> None:
        self.number = number
        self.spec = spec
        self.name = spec.name
        self.caller = caller
        self.reporter = reporter
        self.store = store
        self.owner = owner
        self.process: Process | None = None
        self.native: Native | None = None
        self.registered = False  # Its `register` has run. A policy mod can admit it without.
        self.hooks = _NO_HOOKS
        self.commands: Mapping[str, Registration] = _EMPTY
        self.tools: Mapping[str, Registration] = _EMPTY
        self.tool_values = 0  # What they count for, against a session's room for tools.
        self.methods: Mapping[str, int] = _EMPTY  # What it added to `$`, and the handle of each.
        self.withheld = _NO_NOUNS  # The nouns that it took away from `$`.
        self.awaited = 0  # By its tail calls, after the worker has stopped counting.
        self.host_cpu = 0  # Spent in this process on its `$` calls.
        self._surroundings = surroundings
        self._tallies = tallies
        self.template: TemplateHandle | None = None
        self._calls: CallServer | None = None
        self._invocations: dict[int, tuple[anyio.Event, list[Outcome]]] = {}
        self._death: Failure | None = None
        self._closed = self._loading = False
        self._slot = self._invoked = 0
        for tally in tallies:
            tally.add(self)

    def open_native(self, limits: Limits, tasks: Tasks) -> None:
        register = self.spec.program.register
        assert register is not None
        self.native = Native(self.number, self.name, register, limits, tasks, self.accept)

    def open_sandbox(self, process: Process, limits: Limits) -> None:
        program = self.spec.program
        self.process, self._slot = process, process.attach(self.number, self)
        language = program.package.source.language
        self.template = process.templates.acquire(self.caller.tenant, program, language, limits)
        opening = frames.Open(self.number, self._slot, self.name, self.template.id, monotonic_ns())
        process.send_later(opening, self.caller.tenant)

    @property
    def death(self) -> Failure | None:
        """Why its environment is gone, if it is."""
        if self._death is None and self.process is not None and self.process.closed:
            return self._lost()
        return self._death

    @property
    def blamed(self) -> Failure | None:
        """Its death, if that was its own doing."""
        return self._death if self._death is not None and self._death.cause == "crash" else None

    @property
    def calls(self) -> CallServer:
        """Made at the first call, since most idle instances have made none."""
        if self._calls is None:
            self._calls = self._surroundings.call_server(self)
        return self._calls

    @property
    def is_invoked(self) -> bool:
        return bool(self._invocations)

    @property
    def is_clone(self) -> bool:
        """It ran no LOAD of its own, and has the hooks that its template had."""
        return self.template is not None and self.hooks is self.template.hooks and not self._invoked

    @property
    def waits_in_line(self) -> bool:
        return self._calls is not None and self._calls.waits_in_line

    def has_hook_on(self, event: str) -> bool:
        return bool(self.hooks.on(event))

    def send(self, frame: frames.Addressed) -> None:
        if self._closed:
            return
        if self.process is not None:
            self.process.send(frame, self.caller.tenant)
        elif self.native and isinstance(frame, frames.Send | frames.Answer | frames.Feed):
            self.native.accept(frame)

    def send_later(self, frame: frames.Addressed) -> None:
        if self.process is not None and not self._closed:
            self.process.send_later(frame, self.caller.tenant)

    async def load(self, limits: Limits) -> Outcome:
        """Run the mod's top level and its `register`, unless it can be cloned."""
        self._loading = True
        try:
            if self.process is None or self.template is None:
                return await self.invoke(LOAD, self.spec.program.payload(limits), Ancestry())
            return await self._load_in(self.process, self.template, limits)
        finally:
            self._loading, self.registered = False, True

    async def _load_in(self, process: Process, template: TemplateHandle, limits: Limits) -> Outcome:
        if not template.was_loaded:
            async with template.first_load:  # The others may then have nothing to do.
                if not template.was_loaded:
                    if not template.is_sent:
                        program = self.spec.program
                        binary = b"" if program.prepared is None else program.prepared.binary
                        await process.templates.send(template, binary, program.payload(limits))
                    outcome = await self._run_load(template)
                    template.was_loaded = not self._closed
                    return outcome
        if template.hooks is None or self._invoked or self.death is not None:
            return await self._run_load(template)
        self.hooks = template.hooks
        return NOTHING

    async def _run_load(self, template: TemplateHandle) -> Outcome:
        outcome = await self.invoke(LOAD, NOTHING, Ancestry())
        if template.cloneable and isinstance(outcome, Value):
            template.hooks = self.hooks
        return outcome

    async def invoke(
        self, kind: int, payload: Value, ancestry: Ancestry, handle: int = 0
    ) -> Outcome:
        """Run something in the guest that is no hook: a scan, a load, one of its functions."""
        if (death := self.death) is not None:
            return Rejection("Error", death.message, failure=death)
        self._invoked = key = self._invoked + 1
        done, outcomes = self._invocations[key] = (anyio.Event(), [])
        process = self.process
        if process is not None:
            process.begin_invocation(self)
        try:
            self.send(frames.Send(self.number, key, kind, handle, payload, ancestry))
            await done.wait()
        finally:
            del self._invocations[key]
            if process is not None:
                process.end_invocation(self)
        return outcomes[0]

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    def charge(self, nanoseconds: int) -> None:
        self.host_cpu += nanoseconds

    def prepare(self, frame: Any) -> Iterator[None]:
        if self._death is not None:
            return
        if type(frame) is frames.Request:
            yield from self.calls.prepare(frame)
        elif type(frame) is frames.Registered:
            if (table := self._table_of(frame)) is not None:
                frames.value_in(frame).remember(table)  # Tables are held weakly.
                yield from table.reading()
        else:
            yield from large.decoding(frames.value_in(frame))

    def accept(self, frame: Any) -> None:
        kind = type(frame)
        if kind is frames.Request and self._death is None:
            began = thread_time_ns()
            self.calls.serve(frame)
            self.host_cpu += thread_time_ns() - began
        elif kind is frames.Shut and self._closed:
            self._release()
        elif kind is frames.Failed:
            if frame.refused:
                self._surroundings.note_refusal(frame.dispatch, frame.failure)
            self.reporter.report(frame.event, frame.failure, frame.refused)
        elif kind is frames.KeepStart and self.template is not None:
            self.template.starts.on_kept(self.number)
        elif self._death is not None:
            return
        elif kind is frames.Want:
            self.calls.pull(frame.id)
        elif kind is frames.Cancel:
            self.calls.cancel(frame.id)
        elif kind is frames.Finished:
            self._finish_invocation(frame.id, frames.outcome_of(frame.outcome))
        elif kind is frames.Logged:
            self.reporter.print(frame.text, frame.level)
        elif kind is frames.Registered:
            self._take_hooks(self._table_of(frame))
        elif kind is frames.Loaded and self.template is not None:
            self.template.loaded_bytes = max(0, frame.bytes)
            self.template.cloneable |= frame.cloneable
        elif kind is frames.Died:
            self._die(frame.failure)
            self.owner.on_death(self, frame.failure)

    def _take_hooks(self, hooks: HookTable | None) -> None:
        if hooks is None:
            why = "the matchers of its tenant's mods are past Limits.tenant_state_bytes"
            self._die(failure := Failure(self.name, "limit", why))
            self.owner.on_death(self, failure)
            return
        list(hooks.reading())
        if self._loading:
            self.hooks = hooks
        else:
            self.owner.on_hooks(self, hooks)

    def _table_of(self, frame: frames.Registered) -> HookTable | None:
        if self.process is None:
            return HookTable(text=Value(frame.hooks))
        return self.process.hook_tables.find(self.caller.tenant, frame.hooks)

    def account(self) -> list[int]:
        if self.process is None:
            return [0, 0, 0] if self.native is None else self.native.totals
        cpu, awaited, idle = frames.account(self.process.ledger, self._slot).tolist()
        return [cpu + self.host_cpu, awaited + self.awaited, idle]

    def stop_intervals(self) -> None:
        if self._death is None:
            self.calls.stop_intervals()

    def close(self, *, for_good: bool = False) -> None:
        """`for_good` lets dispatches that have not reached it yet pass it by."""
        if self._closed:
            return
        failure = Failure(self.name, "lost", UNLOADED)
        self._die(failure)
        self.send(frames.Shut(self.number, for_good))
        self._closed = True
        if self.native is not None:
            self.native.unloaded = for_good
            self.native.die(failure)
        if self.process is None or self.process.closed:  # Otherwise the worker's echo is awaited.
            self._release()

    def blame(self, what: str) -> None:
        failure = Failure(self.name, "crash", f"the worker {what} while running it")
        self._die(failure)
        self.owner.on_blame(self, failure)

    def lose(self) -> None:
        self._die(self._lost())
        self._closed = True
        self._release()

    def _lost(self) -> Failure:
        return Failure(self.name, "lost", "its worker died")

    def _die(self, failure: Failure) -> None:
        """Note that the environment is gone, and end all that waited for it or worked for it."""
        if self._death is not None:
            return
        self._death = failure
        for tally in self._tallies:
            tally.alive -= 1
        if self._calls is not None:
            self._calls.close()
        for key in self._invocations:
            self._finish_invocation(key, Rejection("Error", failure.message, failure=failure))

    def _finish_invocation(self, key: int, outcome: Outcome) -> None:
        if key in self._invocations:
            done, outcomes = self._invocations[key]
            outcomes.append(outcome)
            done.set()

    def _release(self) -> None:
        if not self._tallies:
            return
        account, tallies, self._tallies = self.account(), self._tallies, ()
        for tally in tallies:
            tally.settle(self, account)
        self._surroundings.forget(self)
        # These refer back to it, and a cycle would wait for the embedder's next full collection.
        self._calls = None
        del self.owner, self._surroundings
        if self.process is not None and self.template is not None:
            self.process.detach(self.number, self._slot)
            self.process.templates.release(self.template)
            self.template = None
