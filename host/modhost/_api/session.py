"""One tenant's conversation, and the mods that are loaded in it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from modhost._api.bridge import Bridge
from modhost._api.mod import Mod, public_mod
from modhost._base.choices import check_choice, event_names
from modhost._base.grants import Grants
from modhost._base.raised import TOOL_EVENTS, TURN_EVENTS
from modhost._base.records import JsonText, OnFailure, Registration, Tier, Trace
from modhost._instances.program import ModSource, ModSpec
from modhost._lifecycle.watching import watch_files
from modhost._tools.calls import call_tool, input_schema
from modhost._tools.large_results import OnLarge
from modhost._tools.offers import Tool, is_offered, offered
from modhost._turns.call_log import CallLog
from modhost._turns.conversation import History
from modhost._turns.open_turns import OpenTurns
from modhost._turns.turn import Turn
from modhost_abi.limits import Limits
from modhost_abi.wire.records import TIERS

if TYPE_CHECKING:  # A host imports the supervisor while its first worker starts.
    from modhost._lifecycle.session import SessionState

_DEFAULTS, _EVERYTHING = Grants(), Grants.everything()


class Session:
    """Made by `Host.session`. It takes any number of dispatches at once."""

    def __init__(
        self, state: SessionState, on_failure: OnFailure, bridge: Bridge, json_text: JsonText
    ) -> None:
        self._state = state
        self._on_failure = on_failure
        self._bridge = bridge
        self._json_text = json_text
        self._turns: OpenTurns | None = None
        self._call_log = CallLog(state.parts.remembered)
        self._schemas: dict[str, Mapping[str, Any]] = {}  # Of the tools that have been offered.
        self._dispatch = state.dispatch if state.services.tracer is None else state.traced_dispatch

    async def __aenter__(self) -> Self:
        self._state.check_open()
        if self._state.is_behind:
            try:
                await self._state.update()
            except BaseException:
                self._state.close()
                raise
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
        await self._state.end()

    @property
    def tenant(self) -> str:
        return self._state.tenant.name

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def limits(self) -> Limits:
        return self._state.parts.limits

    @property
    def mods(self) -> list[Mod]:
        """In the order of the chain, outermost first."""
        return [public_mod(self._state, mod) for mod in self._state.mods]

    @property
    def commands(self) -> list[Registration]:
        """Run one by dispatching `command.run` with its name as `command`."""
        running = self._state.parts.mod_order.chain.running
        return [each for instance in running for each in instance.commands.values()]

    @property
    def tools(self) -> list[Registration]:
        """Run one with `call_tool`."""
        running = self._state.parts.mod_order.chain.running
        return [each for instance in running for each in instance.tools.values()]

    async def refresh(self) -> bool:
        """Take on the host's and the tenant's mods as they are now, which any dispatch does first.
        Returns whether it has them all. Until it has, it refuses."""
        return await self._state.update() is None

    @property
    def panes(self) -> list[dict[str, Any]]:
        """Those that mods have open: each has `id`, `title`, `plugin` and the mod's options."""
        return self._state.parts.panes.shown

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
        are the tenant's choice. `watch` reloads the mod whenever its files change. Loads that
        overlap take their places in the order in which they were called.
        """
        state, on_failure = self._state, on_failure or self._on_failure
        check_choice("tier", tier, Tier)
        check_choice("on_failure", on_failure, OnFailure)
        if name is not None and not callable(source):
            raise ValueError("name= is for a register function; id= names a sandboxed mod's store")
        if isinstance(source, str | os.PathLike):
            source = os.path.abspath(source)
        given = dict(options or {})
        granted = grants or (_EVERYTHING if callable(source) else _DEFAULTS)

        async def read() -> ModSpec:
            programs = state.services.programs
            program = await programs.program(state.tenant.share, source, given, granted, name)
            return ModSpec(
                program=program,
                source=source,
                options=given,
                id=program.package.name if id is None else id,
                tier=TIERS.index(tier),
                grants=granted,
                skips=on_failure == "skip",
            )

        loaded = await state.load(read)
        if watch and isinstance(source, str):
            watch_files(state, loaded, source)
        return public_mod(state, loaded)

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
        return await self._dispatch(event, e, core, trace, None)

    def hears(self, event: str, e: Mapping[str, Any] | None = None) -> bool:
        """False only if no hook can run for this event, so that an adapter may skip its work.
        Given `e`, the hooks' matchers count too."""
        return self._state.hears(event, e)

    async def draw(
        self, id: str, *, surface: str | None = None, columns: int = 80, rows: int = 24
    ) -> dict[str, Any]:
        """The tree of one of `panes`. Draw again on an `invalidate` notice."""
        parts = self._state.parts
        surface = surface or parts.facts.surface or "terminal"
        e = parts.panes.render_event(id, surface, columns, rows)
        tree: dict[str, Any] = await self.dispatch("ui.render", e)
        return tree

    async def close_pane(self, id: str) -> None:
        """Close a pane for a person, and raise `ui.close`. No hook can keep it open."""
        if self._state.parts.panes.owner_of(id) is not None:
            self._state.parts.panes.close(id)
            e = {"id": id, "origin": {"kind": "person"}}
            await self.dispatch("ui.close", e, lambda e: {"value": None})

    def will_raise(self, events: Iterable[str]) -> None:
        """Say that the agent raises these too, so that only a guard on another is reported as
        deaf. `offer_tools` and `turn` say it of theirs."""
        self._state.integration.declare(event_names(events))

    def turn(
        self,
        *,
        model: str | None = None,
        history: History | None = None,
        context_window: int | None = None,
        id: str | None = None,
        subagent: bool = False,
    ) -> Turn:
        """Begin a turn, or find the unfinished one that has this `id`.

        `history` is a list of rows, each {"role", "content"}, to which the turn adds its own, or a
        function that gives them all. It and the rest answer `$.session.messages` and its like,
        where no provider does. A `subagent` runs inside a tool: its turn answers none of those,
        and completes with an `agentId`.
        """
        if self._turns is None:
            parts, in_thread = self._state.parts, self._state.tenant.share.in_thread
            self._turns = OpenTurns(
                self._call_log, parts.remembered, in_thread, parts.classic.note_prompt
            )
            for name, answer in self._turns.conversation.answers().items():
                self._state.parts.callbacks.cores.setdefault(name, answer)
            self.will_raise(TURN_EVENTS)
        turn = self._turns.find(self, id, subagent)
        turn.update(model=model, history=history, context_window=context_window)
        return turn

    async def offer_tools(self, tools: Iterable[Tool], *, add: bool = True) -> list[Tool]:
        """What to tell a model or a client of: the agent's `tools` and then the mods' own, less
        those that `tool.offer` hides, as `tool.describe` words them. `call_tool` then denies a
        hidden one. Without `add` the mods' own are left out, for a list that comes in parts."""
        integration, own = self._state.integration, list(tools)
        integration.declare(TOOL_EVENTS)
        integration.reserve_tools(tool.name for tool in own)
        self._schemas |= {tool.name: tool.schema for tool in own if tool.schema is not None}
        await self.refresh()
        added = self.tools if add else ()
        return await offered(self.dispatch, self.hears, own, added, self._tool_providers())

    def _tool_providers(self) -> dict[str, dict[str, str]]:
        return {
            name: {"plugin": instance.name, "tier": instance.spec.tier_name}
            for instance in self._state.parts.mod_order.chain.running
            for name in instance.tools
        }

    def _tool_hearers(self) -> int:
        parts = self._state.parts
        return parts.mod_order.chain.tool_hearers + ("tool.check" in parts.callbacks.cores)

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any],
        run: Callable[[dict[str, Any]], Any] | None = None,
        *,
        schema: Mapping[str, Any] | None = None,
        mcp: bool = False,
        strict: bool = False,
        on_large: OnLarge = "keep",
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

        `schema` is the JSON schema of the arguments, by default the one that `offer_tools` got.
        They get its types before any mod sees them, and the call is denied if they cannot, or with
        `strict` if they lack them. `mcp` says that the tool is an MCP server's, which may parse
        JSON text in them; see `Host.session`.
        `shown_errors` are the exceptions whose text a model or a client will read: mods get one as
        a result with `isError`, and it is then raised with their edits. `signals` are a
        framework's control flow, which no hook may catch or retry.

        `on_large` is for a caller that would be slow over many values. With "deny", a call is
        denied if mods add more than `Limits.added_values` to its arguments, or five times that to
        its result. With "text", a result that grew comes as JSON text instead. If the output has a
        `Shown` that is more than a text, it is denied past `added_values`.
        """
        check_choice("on_large", on_large, OnLarge)
        if self._state.is_behind:
            await self._state.update()
        integration = self._state.integration
        running = self._state.parts.mod_order.chain.running
        if own := next((each.tools[name] for each in running if name in each.tools), None):
            if schema is None or schema in (own.details.get("inputSchema"), input_schema(own)):
                run = schema = None  # A hook is the tool, and reads what the guards above it read.
            else:
                integration.reserve_tools([name])
        elif schema is None:
            schema = self._schemas.get(name)
        integration.note_tool_call()
        if integration.offers_tools and self.hears("tool.offer"):
            # A model may call a tool that it was never told of, and so may any client.
            if not await is_offered(self.dispatch, name, self._tool_providers().get(name)):
                self._call_log.add_made(name, id)
                return {"deny": f"{name} is not available"}
        dispatch = partial(self.dispatch, "tool.call", trace=trace)
        room = self._call_log.room_for(name, id)
        calling = call_tool(
            dispatch if room is None else partial(room.answer, dispatch),
            lambda e: trace is not None or room is not None or self.hears("tool.call", e),
            name,
            arguments,
            run,
            schema=schema,
            json_text=self._json_text if mcp else "keep",
            strict=strict,
            on_large=on_large,
            most_added=self.limits.added_values,
            id=id,
            shown_errors=shown_errors,
            signals=signals,
            hearers=self._tool_hearers,
            share=self._state.tenant.share,
        )
        try:
            answer = await calling
        except Exception as error:
            if not isinstance(error, signals):  # Such a call's result is yet to come.
                self._call_log.add_made(name, id)
            raise
        self._call_log.add_made(name, id)
        return answer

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
        return await self._dispatch(event, e, core, trace, into)


def state_of(session: Session) -> SessionState:
    """For modhost's own tools, such as the test kits."""
    return session._state
