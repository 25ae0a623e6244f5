"""One conversation: its session, and the mods that its model has written for it.

The tenant's installed mods need no code here, since every session has them.
"""

import tempfile
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync

from modhost import Grants, Host, LoadError, Notice, Question, Session
from modhost.turns import EVENTS

from .accounts import Account
from .channel import Channel
from .settings import Settings
from .tools import FileTool, ToolError, WriteMod, parse, run_file_tool

# A written mod comes after the tenant's guards, so it must not change a call that they have passed.
_WRITTEN = Grants(rewrite=False)


class Refused(Exception):
    """A request that the tenant has to put right."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class Conversation:
    def __init__(self, host: Host, settings: Settings, account: Account, name: str) -> None:
        self.account = account
        self.history = account.history(name)
        self.channel: Channel | None = None  # Of the turn that is running.
        self.last_used = anyio.current_time()
        self._host = host
        self._settings = settings
        self._name = name
        self._session = host.session(
            account.name,
            context={"conversation": name},
            raises=EVENTS,
            ask=self._ask,
            on_notice=self._show,
            cwd=account.workspace,
        )

    def begin_turn(self) -> Channel:
        if self.channel is not None:
            raise Refused(409, "A turn is running already")
        self.channel = Channel(self._settings.question_seconds)
        return self.channel

    def end_turn(self) -> None:
        if self.channel is not None:
            self.channel.close()
        self.channel, self.last_used = None, anyio.current_time()

    async def open(self) -> Session:
        """With the mods that were written before it was last closed, or on another replica."""
        await run_sync(self.history.create)
        loaded = {mod.id for mod in self._session.mods}
        for path in await run_sync(self.history.mods):
            if self._id_of(path) not in loaded:
                await self._load(path)
        return self._session

    async def aclose(self) -> None:
        await self._session.aclose()

    async def run_tool(self, name: str, arguments: dict[str, Any]) -> str:
        match parse(name, arguments):
            case FileTool() as tool:
                return await run_sync(run_file_tool, tool, self.account.workspace)
            case WriteMod() as mod:
                return await self._write_mod(mod)
        raise AssertionError(name)

    async def _write_mod(self, mod: WriteMod) -> str:
        written = await run_sync(self.history.mods)
        if len(written) >= (most := self._settings.mods_per_conversation):
            raise ToolError(f"a conversation may have {most} mods of its own")
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, f"{mod.name}.py")
            await anyio.Path(draft).write_text(mod.source, encoding="utf-8")
            try:
                await self._approve(draft, mod.source)
                await self._load(draft)
            except LoadError as error:
                raise ToolError(str(error)) from None
        await run_sync(self.history.add_mod, mod.name, mod.source)
        return f"Loaded {mod.name} for this conversation."

    async def _approve(self, draft: Path, source: str) -> None:
        """None of the mod's code runs before the person has said yes."""
        scan = await self._host.inspect(draft, tenant=self.account.name, grants=_WRITTEN)
        lacks = [f"it {need.reason}, which it may not" for need in scan.needs if not need.granted]
        if faults := [*scan.problems, *lacks]:
            raise ToolError("; ".join(faults))
        hooks, calls = (", ".join(names) or "nothing" for names in (scan.events, scan.calls))
        text = f"Load the mod {scan.name}? It hooks {hooks} and calls {calls}.\n\n{source}"
        question = Question(text, ("Yes", "No"), "New mod", False, self.account.name, None)
        if await self._ask(question) != "Yes":
            raise ToolError("the person did not approve it")

    async def _load(self, path: Path) -> None:
        await self._session.load(path, id=self._id_of(path), grants=_WRITTEN)

    def _id_of(self, path: Path) -> str:
        """No installed mod's id holds a slash, so it cannot be given one's store."""
        return f"{self._name}/{path.stem}"

    async def _ask(self, question: Question) -> str | None:
        return None if self.channel is None else await self.channel.ask(question)

    def _show(self, notice: Notice) -> None:
        if self.channel is not None:
            self.channel.show(notice)
