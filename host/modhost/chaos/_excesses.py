"""Work that a mod causes outside its sandbox: in the worker, the supervisor, threads or helpers."""

import socket
import zipfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from modhost._api.host import Host
from modhost._api.session import Session
from modhost._base.errors import ModhostError
from modhost._base.grants import Grants
from modhost.chaos._rogues import MODS

TENANT = "glutton"
# Each kind, with the largest size that the default limits allow of it, and how many come at once.
EXCESSES = {
    "matchers": (1_000, 500),
    "large-text": (8_000_000, 16),
    "containers": (8_000_000, 4),
    "large-result": (8_000_000, 4),
    "large-rewrite": (8_000_000, 4),
    "large-edit": (8_000_000, 4),
    "large-merge": (8_000_000, 4),
    "joint-answers": (4_000, 4),
    "pending-calls": (8_000_000, 5_000),
    "pending-containers": (700_000, 40),
    "fetches": (1, 1_100),
    "state": (4_000, 2_000),
    "loads": (7_000_000, 30),
    "compiles": (500_000, 8),
    "session-ends": (1, 500),
}

# The other kinds make dispatches at once.
_CALLS_AT_ONCE = ("large-text", "pending-calls", "pending-containers", "fetches")
_FILE_BYTES = 2_000
_ROWS = {"properties": {"rows": {"type": "array", "items": {"type": "array"}}}}
_GREEDY = MODS / "greedy.py"


class Glutton:
    """A tenant that stays within the limits, or is refused by them, and asks for all it can."""

    def __init__(self, host: Host, folder: Path) -> None:
        self._host = host
        self._folder = folder
        self._serials = count()

    async def indulge(self, kind: str, size: int, at_once: int) -> int:
        """Returns how many writes were lost."""
        if kind == "session-ends":
            return await self._end_together(at_once)
        if kind == "joint-answers":
            await self._answer_jointly(size, at_once)
            return 0
        if kind in ("loads", "compiles"):
            write = self._archive if kind == "loads" else self._script
            path = await anyio.to_thread.run_sync(write, size)
            await _together(at_once, lambda: self._load_and_close(path))
            return 0
        # It never accepts, so a fetch waits for as long as it is allowed to.
        with socket.create_server(("127.0.0.1", 0), backlog=at_once) as silent:
            address = "{}:{}".format(*silent.getsockname())
            e = {"tool": kind, "size": size, "count": at_once, "url": f"http://{address}/"}
            async with self._session() as session:
                with suppress(ModhostError):
                    await self._load(session, address, rules=size if kind == "matchers" else 0)
                    dispatches = 1 if kind in _CALLS_AT_ONCE else at_once
                    await _together(dispatches, lambda: _call(session, e | {"host": "ok"}))
        return 0

    def _session(self) -> Session:
        return self._host.session(TENANT, provide={"chaos.hold": _hold}, on_notice=lambda _: None)

    async def _load(self, session: Session, address: str, rules: int = 0) -> None:
        grants = Grants(calls=["chaos.hold"], http=[address])
        await session.load(_GREEDY, grants=grants, options={"rules": rules})

    async def _answer_jointly(self, entries: int, at_once: int) -> None:
        async with self._session() as session:
            with suppress(ModhostError):
                await session.load(MODS / "joint.py", grants=Grants(events=["classic.PreToolUse"]))
            for way, size in product(("fields", "notes", "update"), (entries, 4_096 - entries)):
                e = {"tool": "joint", "way": way, "size": size}
                await _together(at_once, partial(_call, session, e))

    async def _load_and_close(self, path: Path) -> None:
        async with self._session() as session:
            await session.load(path)

    async def _end_together(self, sessions: int) -> int:
        await self._host.erase_store(TENANT)
        opened, saving = [], 0
        for _ in range(sessions):
            opened.append(session := self._session())
            with suppress(ModhostError):
                await self._load(session, "localhost:1")
        for session in opened:
            saving += sum(mod.status == "loaded" for mod in session.mods)
            await anyio.sleep(0)  # Counting thousands in one turn would itself hold the loop.
        await _together(sessions, lambda: opened.pop().aclose())
        stored = await self._host.export_store(TENANT)
        return saving - int(stored.get(_GREEDY.stem, {}).get("ended", 0))

    def _archive(self, size: int) -> Path:
        path = self._folder / "many-files.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(".claude-plugin/plugin.json", '{"name": "many-files"}')
            archive.writestr("hooks/hooks.json", '{"modules": ["./mod.py"]}')
            archive.writestr("hooks/mod.py", f"def register(on): {next(self._serials)}")
            for index in range(size // _FILE_BYTES):
                archive.writestr(f"vendor/file{index}.py", "x = 1\n" * (_FILE_BYTES // 6))
        return path

    def _script(self, size: int) -> Path:
        path = self._folder / "long-script.ts"
        lines = (f"export const n{line}: number = {line}\n" for line in range(size // 40))
        path.write_text(f"export function register() {{ {next(self._serials)} }}\n{''.join(lines)}")
        return path


async def _together(times: int, work: Callable[[], Awaitable[object]]) -> None:
    async def attempt() -> None:
        with suppress(ModhostError):  # Being refused is no harm to anyone else.
            await work()

    async with anyio.create_task_group() as group:
        for _ in range(times):
            group.start_soon(attempt)
            await anyio.sleep(0)  # As requests would arrive, not all in one turn of the loop.


async def _call(session: Session, e: dict[str, Any]) -> None:
    # `call_tool` types an edit, and matches it with the original.
    if e["tool"] in ("large-edit", "large-merge"):
        await session.call_tool(
            e["tool"], {"size": e["size"], "rows": [[1]]}, lambda _: [[1]], schema=_ROWS
        )
    else:
        await session.dispatch("tool.call", e, _core)


async def _core(e: dict[str, Any]) -> dict[str, Any]:
    await anyio.sleep(0.01)
    return {"result": "done"}


async def _hold(caller: object, e: object) -> None:
    await anyio.sleep_forever()
