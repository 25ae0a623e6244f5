"""One test's session."""

import dataclasses
import os
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.from_thread import BlockingPortal

from modhost._api.host import Host
from modhost._api.mod import Mod
from modhost._api.session import state_of
from modhost._base.errors import CallError, HookFailed, LoadError, ModhostError
from modhost._base.grants import Grants
from modhost._base.notices import describe_notice
from modhost._base.raised import RAISED_BY_HAND
from modhost._base.records import Notice, OnFailure, Question, Registration, Tier, Trace
from modhost._packages import read_package
from modhost._packages.manifest import MANIFEST
from modhost._packages.packing import staged
from modhost.testing._clock import Clock
from modhost.testing._drawing import Drawing
from modhost.testing._failures import Failures
from modhost.testing._stubs import Answer, Stub, closed_doors
from modhost.types import On
from modhost_abi.events.catalogue import NOUNS
from modhost_abi.values import checked
from modhost_abi.wire.frames import HELD_TIME

_Result = TypeVar("_Result")
_Fields = Mapping[str, Any]
_STUBS = "test-stubs"
_TURNS_TO_CROSS = 100  # More turns of the loop than a message takes through the native mods.
_MOST_ROUNDS = 2_000
_LATEST_MICROSECONDS = 2**63 // 1000  # Guests count nanoseconds in 64 bits.


class Kit:
    """Each method returns once the mods have done all that they can without the clock moving.

    Unstubbed, a tool answers "ok", `$.fs` works in `folder`, and `$.http` and `$.process` reject.
    A hook that fails, and has no handler to answer for it, raises `AssertionError`.
    """

    def __init__(
        self, portal: BlockingPortal, host: Host, tenant: str, folder: Path, near: Path
    ) -> None:
        self.folder = folder  # The session's working directory, empty at first.
        self.clock = Clock(self._run, self._settle, self._show_time)
        self.notices: list[Notice] = []  # Logs, toasts, prints and failed hooks.
        self.questions: list[Question] = []
        self.trace = Trace()  # Of the latest dispatch.
        self._portal = portal
        self._host = host
        self._near = near
        self._answers: deque[str] = deque()
        self._stubs = closed_doors()
        self._faults: list[str] = []  # Of the stubs.
        self._failures = Failures()
        self._started: list[Future[Any]] = []
        portal.call(self._open, tenant)

    @property
    def env(self) -> dict[str, str]:
        """What `$.env` reads and writes."""
        return state_of(self._session).parts.env

    @property
    def output(self) -> str:
        """The notices as text, with the traceback of each failure."""
        return "\n".join(line for notice in self.notices for line in describe_notice(notice))

    @property
    def commands(self) -> list[Registration]:
        return self._session.commands

    @property
    def tools(self) -> list[Registration]:
        return self._session.tools

    def load(
        self,
        source: str | os.PathLike[str] | Callable[..., object] | None = None,
        *,
        options: _Fields | None = None,
        store: _Fields | None = None,
        tier: Tier = "user",
        grants: Grants | None = None,
        on_failure: OnFailure = "refuse",
        name: str | None = None,
    ) -> Mod:
        """Load a mod, by default the one whose folder holds the test, and raise `session.start`.

        `source` may also be a `register` function, for an inline policy mod. `store` is what
        `$.store` holds at first. Without `grants` it may make any call.
        """
        source = source or self._own_mod()
        if not callable(source):
            source = staged(os.fspath(source), self._host.limits)
        if store:
            owner = name if callable(source) else read_package(source, self._host.limits).name
            if owner is None:
                raise ValueError("give name= to fill the store of a register function")
            self._run(self._fill_store, owner, store)
        loading = partial(
            self._session.load,
            source,
            tier=tier,
            options=options,
            grants=grants or self._harmless_grants(),
            on_failure=on_failure,
            name=name,
        )
        return self._run(loading)

    def stub(
        self,
        event: str,
        answer: Answer,
        *,
        matcher: _Fields | None = None,
        chunks: Sequence[_Fields] = (),
    ) -> list[dict[str, Any]]:
        """Answer an event or a `$` call, and return a list that fills with what was heard.

        `answer` is a result, or a function from `e` to one; a `$` call's is {"value": ...} or
        {"deny": why}. A stream yields `chunks` first. The latest stub that matches wins.
        """
        self._stubs.append(stub := Stub(event, answer, matcher or {}, chunks))
        try:
            self._run(self._restub, event)
        except LoadError:
            self._stubs.pop()
            raise
        return stub.heard

    def declare(self, event: str, *, gate: bool = True, pinned: Sequence[str] = ()) -> None:
        """Add an event of the embedder's own, as `Host.declare` does."""
        self._host.declare(event, gate=gate, pinned=pinned)

    def answer(self, *answers: str) -> None:
        """Queue answers for the next questions. With none left, a question is dismissed."""
        self._answers.extend(answers)

    def expect_failure(self, match: str = "") -> AbstractContextManager[list[Notice]]:
        """Inside this block a hook must fail, with a text that the pattern `match` is found in.
        Gives a list that fills with those failures."""
        return self._failures.expecting(match)

    def dispatch(self, event: str, e: _Fields) -> Any:
        """Raise an event, and return its result."""
        return self._run(self._dispatch, event, e)

    def start(self, event: str, e: _Fields) -> Future[Any]:
        """Raise an event whose hooks wait for the clock. Advance that, then call `.result()`."""
        self._show_time()
        self._started.append(future := self._portal.start_task_soon(self._dispatch, event, e))
        self._run(anyio.lowlevel.checkpoint)
        return future

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Raise `tool.call`. The answer is {"result": ...} or {"deny": why}."""
        self.trace = Trace()
        calling = partial(self._session.call_tool, trace=self.trace)
        return self._run(calling, tool, arguments, lambda arguments: "ok")

    def command(self, name: str, args: str = "") -> Any:
        """Run `/name args`."""
        return self.dispatch("command.run", {"command": name.removeprefix("/"), "args": args})

    def stream(self, event: str, e: _Fields) -> tuple[list[dict[str, Any]], Any]:
        """Raise a streaming event, which needs a stub. Returns its chunks and its result."""
        chunks: list[dict[str, Any]] = []

        async def keep(chunk: dict[str, Any]) -> None:
            chunks.append(chunk)

        async def core(e: _Fields, emit: object) -> None:
            raise ModhostError(f'nothing answers {event}; add stub("{event}", ..., chunks=[...])')

        self.trace = Trace()
        streaming = partial(self._session.stream, event, e, core, into=keep, trace=self.trace)
        return chunks, self._run(streaming)

    def draw(
        self,
        component: str = "Pane",
        props: _Fields | None = None,
        *,
        request_id: str = "main",
        surface: str = "terminal",
    ) -> Drawing:
        site = {"surface": surface, "component": component, "requestId": request_id}
        return Drawing(self.dispatch, {**site, "props": props or {}})

    def stored(self, mod: Mod) -> dict[str, Any]:
        """What a mod's `$.store` holds now."""
        session = state_of(self._session)
        stored = self._run(session.services.store.export, mod.tenant, session.parts.clock)
        return stored.get(mod.id, {})

    def reload(self, mod: Mod, *, options: _Fields | None = None) -> None:
        """Swap in a fresh copy, as after an edit or a crash."""
        self._run(partial(mod.reload, options=options))

    def close(self) -> None:
        for future in self._started:
            future.cancel()
        self._portal.call(self._session.aclose)

    def _own_mod(self) -> Path:
        for folder in (self._near, *self._near.parents):
            if (folder / MANIFEST).is_file():
                return folder
        raise LoadError(f"no folder above {self._near} holds {MANIFEST}; give load() a path")

    def _harmless_grants(self) -> Grants:
        # Scopes are checked beneath the stubs. These hold even if `next.to` skips them.
        return dataclasses.replace(
            Grants.everything(), fs_write=[self.folder], http=["stub.invalid"], process=[os.devnull]
        )

    def _show_time(self) -> None:
        """The worker has one time of day, so each kit sets its own before it does anything."""
        microseconds = min(max(0, round(self.clock.now * 1000)), _LATEST_MICROSECONDS)
        state_of(self._session).worker.process.ledger[HELD_TIME] = 1 + microseconds

    def _run(self, work: Callable[..., Awaitable[_Result]], *arguments: object) -> _Result:
        __tracebackhide__ = True
        self._show_time()
        try:
            result = self._portal.call(work, *arguments)
            self._portal.call(self._settle)
        except (LoadError, HookFailed):
            self._portal.call(self._settle)
            self._failures.forget()  # The error tells of them.
            raise
        finally:
            faults, self._faults = self._faults, []
            if faults:
                self._failures.forget()
                raise AssertionError(f"a stub failed: {'; '.join(faults)}")
        self._failures.check()
        return result

    # The rest runs in the host's thread.

    async def _open(self, tenant: str) -> None:
        self._session = session = self._host.session(
            tenant,
            cores={"tool.call": _run_tool},
            ask=self._ask,
            on_notice=self._hear,
            cwd=self.folder,
        )
        session.will_raise(RAISED_BY_HAND)
        state_of(session).parts.clock = lambda: int(self.clock.now)
        self._stub_mod = await session.load(self._register_stubs, tier="builtin", name=_STUBS)
        await session.load(self.clock._register, tier="builtin", name="test-clock")

    def _register_stubs(self, on: On) -> None:
        for stub in reversed(self._stubs):
            stub.register(on)

    async def _restub(self, event: str) -> None:
        """A name under a new noun stands for a `$` method that the embedder would provide."""
        parts = state_of(self._session).parts
        known = parts.gateway.find_event(event) or event in parts.mod_order.chain.added
        if not (known or "*" in event or event.partition(".")[0] in NOUNS):
            parts.callbacks.providers[event] = _unanswered
        await self._stub_mod.reload()

    async def _dispatch(self, event: str, e: _Fields) -> Any:
        self.trace = Trace()
        return await self._session.dispatch(event, e, trace=self.trace)

    async def _fill_store(self, owner: str, entries: _Fields) -> None:
        store, most = state_of(self._session).services.store, self._host.limits.message_bytes
        for key, value in entries.items():
            await store.space(self._session.tenant, owner).set(key, checked(value, most))

    async def _ask(self, question: Question) -> str | None:
        self.questions.append(question)
        return self._answers.popleft() if self._answers else None

    def _hear(self, notice: Notice) -> None:
        if notice.mod == _STUBS and notice.kind == "failure":
            self._faults.append(f"on {notice.details['event']}, it {notice.text}")
        elif notice.kind != "invalidate":
            self.notices.append(notice)
            self._failures.hear(notice)

    async def _settle(self) -> None:
        """Wait for a round trip to the worker during which no guest ran and no call was out."""
        state, before = state_of(self._session), None
        for _ in range(_MOST_ROUNDS):
            for _ in range(_TURNS_TO_CROSS):
                await anyio.lowlevel.checkpoint()
            await state.catch_up()
            spent = self._host.usage(self._session.tenant).cpu_ms
            if state.services.tasks.threads_busy:  # A file is being read or written.
                before = None
                await anyio.sleep(0.001)
            elif spent == before:
                return
            else:
                before = spent


async def _run_tool(e: _Fields) -> _Fields:
    return {"result": "ok"}


async def _unanswered(caller: object, e: _Fields) -> None:
    raise CallError("no stub matches it", "unserved")
