"""One tenant's conversation, and the mods that are loaded in it."""

import os
from collections.abc import Awaitable, Callable, Mapping
from types import TracebackType
from typing import Any, Self, get_args

import anyio

from modhost._api.bridge import Bridge
from modhost._api.mod import Mod
from modhost._base.grants import Grants
from modhost._base.records import OnFailure, Registration, Tier, Trace
from modhost._dispatch.dispatching import dispatch, observed_dispatch
from modhost._dispatch.raising import ROOT
from modhost._mods.household import Household
from modhost._mods.resident import Resident
from modhost._mods.sources import ModSource, read_program, reload_on_change
from modhost._tools.calls import call_tool
from modhost_abi.events.catalogue import EVENTS


class Session:
    """Made by `Host.session`. It takes any number of dispatches at once."""

    def __init__(self, household: Household, on_failure: OnFailure, bridge: Bridge) -> None:
        self._household = household
        self._on_failure = on_failure
        self._bridge = bridge
        self._dispatch = dispatch if household.supervisor.telemetry is None else observed_dispatch

    async def __aenter__(self) -> Self:
        self._household.check_open()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Raise `session.end`, unless the embedder has, and unload every mod."""
        household = self._household
        if household.closed or household.supervisor.pid != os.getpid():
            return
        try:
            heard = household.roster.plan(EVENTS["session.end"], None, ROOT).stops
            if heard and not household.ended:
                # Mods save their work here, so it outlasts a cancellation or a respawn, briefly.
                with anyio.move_on_after(2 * household.limits.hang_ms / 1000, shield=True):
                    await self._dispatch(household, "session.end", {}, None, None, None)
        finally:
            household.close()

    @property
    def tenant(self) -> str:
        return self._household.tenant.name

    @property
    def id(self) -> str:
        return self._household.id

    @property
    def mods(self) -> list[Mod]:
        """In the order of the chain, outermost first."""
        return [copy.resident.mod for copy in self._household.roster.copies]

    @property
    def commands(self) -> list[Registration]:
        """Run one by dispatching `command.run` with its name as `command`."""
        copies = self._household.roster.copies
        return [each for copy in copies if not copy.down for each in copy.commands.values()]

    @property
    def tools(self) -> list[Registration]:
        """Run one with `call_tool`."""
        copies = self._household.roster.copies
        return [each for copy in copies if not copy.down for each in copy.tools.values()]

    async def load(
        self,
        source: ModSource,
        *,
        tier: Tier = "user",
        options: Mapping[str, Any] | None = None,
        grants: Grants | None = None,
        id: str | None = None,
        on_failure: OnFailure | None = None,
        watch: bool = False,
        name: str | None = None,
    ) -> Mod:
        """Load a mod and raise its `session.start`, or raise `LoadError`.

        `source` is a mod's folder, one source or `.wasm` file, or a zip. It may also be a
        `register` function of the embedder's own, which runs unsandboxed, with every grant by
        default, and is called `name`. `id` names the mod's store; set it for uploads, whose names
        are the tenant's choice. `watch` reloads the mod whenever its files change.
        """
        household, on_failure = self._household, on_failure or self._on_failure
        check_choice("tier", tier, Tier)
        check_choice("on_failure", on_failure, OnFailure)
        if name is not None and not callable(source):
            raise ValueError("name= is for a register function; id= names a sandboxed mod's store")
        if isinstance(source, str | os.PathLike):
            source = os.path.abspath(source)
        options = dict(options or {})
        await household.ready()
        program = await read_program(household, source, options, name)
        resident = Resident(
            household,
            source,
            options,
            name=program.package.name,
            id=program.package.name if id is None else id,
            tier=tier,
            grants=grants or (Grants.everything() if callable(source) else Grants()),
            strict=on_failure == "refuse",
        )
        async with household.admitting:
            await household.ready()
            await resident.load(program)
        if watch and isinstance(source, str):
            household.tasks.spawn(reload_on_change, resident, source)
        return resident.mod

    async def dispatch(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Callable[[dict[str, Any]], Any] | None = None,
        *,
        trace: Trace | None = None,
    ) -> Any:
        """Send an event through the mods. `core` is the embedder's own behaviour at the bottom:
        it runs in the caller's task, and what it raises comes out here unless a hook handles it."""
        return await self._dispatch(self._household, event, e, core, trace, None)

    def hears(self, event: str) -> bool:
        """False only if no hook can run for this event, so that an adapter may skip its work."""
        household = self._household
        if household.closed or household.barrier is not None:
            return True
        names = (event, "tool.check", "tool.run") if event == "tool.call" else (event,)
        return any(
            name in household.cores
            or (known := household.event_named(name)) is None
            or household.roster.plan(known, None, ROOT).stops
            for name in names
        )

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any],
        run: Callable[[dict[str, Any]], Any] | None = None,
        *,
        schema: Mapping[str, Any] | None = None,
        id: str | None = None,
        shown_errors: tuple[type[Exception], ...] = (),
        signals: tuple[type[Exception], ...] = (),
        trace: Trace | None = None,
    ) -> dict[str, Any]:
        """Dispatch `tool.call`, and return {"result": ...} or {"deny": why}.

        `run(arguments)` is the tool, and returns its bare output; a tool that a mod registered
        needs none. Mods see any value as JSON, and each part that they leave alone comes back as
        the object that it was. An argument named like a field of the event, such as `tool`, is
        `input.tool` to them.

        `schema` is the JSON schema of the arguments. They get its types before any mod sees them,
        and the call is denied if they cannot. `shown_errors` are the exceptions whose text a model
        or a client will read: mods get one as a result with `isError`, and it is then raised with
        their edits. `signals` are a framework's control flow, which no hook may catch or retry.
        """
        if any(tool.name == name for tool in self.tools):
            run = schema = None  # A hook is the tool, and reads what the guards above it read.
        return await call_tool(
            lambda e, core: self.dispatch("tool.call", e, core, trace=trace),
            name,
            arguments,
            run,
            schema=schema,
            id=id,
            shown_errors=shown_errors,
            signals=signals,
        )

    async def stream(
        self,
        event: str,
        e: Mapping[str, Any],
        core: Callable[[dict[str, Any], Callable[[Any], Awaitable[None]]], Awaitable[Any]],
        *,
        into: Callable[[dict[str, Any]], Awaitable[object]],
        trace: Trace | None = None,
    ) -> Any:
        """Dispatch a streaming event. `core(e, emit)` awaits `emit(chunk)` for each chunk and
        returns the result. `into` gets what leaves the outermost hook; while it is awaited, the
        hooks and the core wait too."""
        return await self._dispatch(self._household, event, e, core, trace, into)


def check_choice(name: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")
