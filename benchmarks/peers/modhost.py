"""modhost with its default settings: metering, preemption, lockdown and the SQLite store."""

import asyncio
import itertools
import os
import signal
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from benchmarks import guests
from benchmarks.peers import installed, save
from benchmarks.work import PLACEHOLDER, STORED, Hook, Json, check, core, prove
from modhost import Host

if TYPE_CHECKING:
    from modhost import Mod, Session

_PATTERNS = {
    "other-event": '"prompt.submit"',
    "other-tool": '"tool.call", {"tool": "Write"}',
}
_REGEX = r"^(git|rm)\b.*(--force|-rf)"
_SEED = f"""
    @on("session.start")
    async def seed(api, e, next):
        await api.store.set("forbidden", "{STORED}")
        return await next(e)
"""


def _python(hook: Hook) -> str:
    pattern, imports = _PATTERNS.get(hook.style, '"tool.call"'), ""
    if hook.style == "regex":
        pattern, imports = f'{pattern}, {{"command": re.compile(r"{_REGEX}")}}', "import re\n"
    passed = f'{{**e, "timeout": {hook.serial}}}' if hook.style == "rewrite" else "e"
    get = 'await api.store.get("forbidden")'
    body = guests.indented(guests.python_body(hook, get=get, next=f"await next({passed})"), 2)
    head = f"{imports}def register(on):\n    @on({pattern})\n    async def hook(api, e, next):\n"
    return head + body + (_SEED if hook.style == "store" else "")


def _javascript(hook: Hook) -> str:
    matcher = f"{{ command: /{_REGEX}/ }}, " if hook.style == "regex" else ""
    function = guests.javascript_hook(hook)
    return f"export function register(on) {{\n  on('tool.call', {matcher}{function})\n}}\n"


def _c(hook: Hook) -> str:
    ending = "mh_pass(run)"
    if hook.style == "rewrite":
        ending = 'mh_rewrite(run, mh_with(e, "timeout", mh_str(forbidden)))'
    return f"""#include "modhost.h"
char forbidden[] = "{PLACEHOLDER}";
MH_HOOK(hook, "tool.call") {{
    if (mh_contains(mh_get(e, "command"), forbidden)) mh_deny(run, forbidden);
    else {ending};
}}
"""


def write(hook: Hook, stem: Path) -> Path:
    if hook.language == "python":
        return save(stem, ".py", _python(hook))
    if hook.language == "javascript":
        return save(stem, ".js", _javascript(hook))
    return save(stem, ".wasm", guests.compiled(_c(hook), hook))


class Chain:
    def __init__(self, session: "Session") -> None:
        self.session = session

    async def load(self, path: Path) -> "Mod":
        return await self.session.load(path)

    def call(self, e: Json) -> Awaitable[Any]:
        return self.session.dispatch("tool.call", e, core)


class Modhost:
    overlaps = True
    write = staticmethod(write)

    def __init__(self, host: Host) -> None:
        self.host = host
        self._tenants = itertools.count()

    def version(self) -> str:
        return f"{installed('modhost')}, wasmtime {installed('wasmtime')}, {self.host.lockdown}"

    async def time_recovery(self, chain: Chain, hooks: list[Hook], e: Json) -> float:
        """Kill the worker, and give the seconds until this chain answers again."""
        start = perf_counter()
        os.kill(self.host.worker_pids[0], signal.SIGKILL)
        async with asyncio.timeout(120):
            while "deny" in (answer := await chain.call(e)):  # In flight at the death.
                await asyncio.sleep(0.001)
        seconds = perf_counter() - start
        check(e, answer)
        await prove(chain.call, hooks)
        await self.host.recover()  # Or the third strike would shut the mods off.
        return seconds

    @asynccontextmanager
    async def chain(self) -> AsyncIterator[Chain]:
        async with self.host.session(f"tenant-{next(self._tenants)}") as session:
            yield Chain(session)


@asynccontextmanager
async def start(**settings: Any) -> AsyncIterator[Modhost]:
    async with Host(**settings) as host:
        yield Modhost(host)
