"""Runs the common paths before the snapshot. CPython rewrites bytecode as it gets hot, and each
instance would otherwise pay for that in time and in copied pages."""

import json
import re
import sys
from contextvars import Context
from itertools import count

from modhost_abi.wire import kinds

from .port import Guest
from .sources import PACKAGE

_LOADS = 24
_DISPATCHES = 8
_MOD = """
import re

def register(on, options):
    @on("tool.call", {"tool": re.compile("Bash")})
    async def guard(api, e, next):
        if "--force" in re.sub(r"(?i)[^a-z;]+\\s*(x|y\\d{2})?$", r"\\1!", e["command"]):
            return {"deny": "No."}
        return await next(e)

    @on("tool.call")
    async def tally(api, e, next):
        await api.store.set("last", {**e})
        result = await next(e)
        if result.get("deny"):
            api.ui.log(f"{result['deny']}")
        return result

    @on("tool.call")
    async def check(api, e, next):
        result = await next(e)
        return {"deny": "No."} if "key" in result.get("result", "") else result

    @on("tool.call")
    async def note(api, e, next):
        await api.store.set("last", next.event)
        return await next(e) if await api.store.get("last") else {"deny": "No."}

    @guard.catch
    async def failed(api, e, next):
        return {"deny": next.error.kind}
"""
_CONTEXT = b'{"event":"tool.call","origin":{"plugin":"engine","tier":"core"},"budgetMs":1000}'
_RESULT = b'{"result":"ok"}'
_EVENT = b'{"tool":"Bash","command":"ls","tags":[{"a":1}]}'


def warm_up() -> None:
    finders = sys.meta_path[:]
    for _ in range(_LOADS):
        Context().run(_exercise, Guest())
        re.purge()
        sys.meta_path[:] = finders
        for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
            del sys.modules[name]


def _exercise(guest: Guest) -> None:
    def step(kind: int, *fields: object) -> None:
        reply = guest.step((kind, 1, 0, 0, *fields))
        if '["throw"' in reply or '"message"' in reply:
            raise RuntimeError(f"the guest failed its own exercise: {reply}")

    guest.install()
    program = json.dumps({"name": "warm", "entry": "warm.py", "files": {"warm.py": _MOD}}).encode()
    step(kinds.SCAN, program)
    step(kinds.LOAD, program)
    ids = count(1)
    for _ in range(_DISPATCHES):
        step(kinds.START, 0, kinds.RUN, _CONTEXT, {"command": "ls"})
        step(kinds.START, 0, kinds.RUN_IF_MATCHED, _CONTEXT, _EVENT)
        for hook, answers in ((1, (b"", _RESULT)), (2, ({"result": "ok"},)), (3, (b"", b"1"))):
            step(kinds.START, hook, kinds.RUN, _CONTEXT, _EVENT if hook == 1 else {})
            for answer in answers:
                step(kinds.RESOLVE, next(ids), answer, b"")
