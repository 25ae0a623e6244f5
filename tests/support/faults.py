"""Mods and helpers for the tests of crashes and limits."""

import textwrap

import anyio

from modhost._process import child

# A guard. Each tool but Bash shows or changes something of its copy.
PROBE = """
import asyncio

calls = 0

def register(on):
    @on("tool.call", {"tool": "Bash"})
    async def guard(api, e, next):
        if e.get("command") == "forbidden":
            return {"deny": "Forbidden."}
        result = await next(e)
        return {**result}

    @on("tool.call", {"tool": "count"})
    async def count(api, e, next):
        global calls
        calls += 1
        ref = {"plugin": "probe", "key": "calls"}
        state = (await api.state.get(ref)).get("value", 0) + 1
        await api.state.set(ref, state)
        stored = (await api.store.get("calls") or 0) + 1
        await api.store.set("calls", stored)
        return {"result": {"global": calls, "state": state, "store": stored}}

    @on("tool.call", {"tool": "ask"})
    async def ask(api, e, next):
        return {"result": await api.ui.ask("Go on?", ["yes", "no"])}

    @on("tool.call", {"tool": "sleep"})
    async def sleep(api, e, next):
        await asyncio.sleep(3600)
"""
OBSERVER = """
def register(on):
    @on("tool.call")
    async def watch(api, e, next):
        if e["tool"] == "ask":
            await api.ui.ask("Go on?", ["yes", "no"])
        return await next(e)
"""
PASSED = {"result": "core"}


def hook(body, imports=""):
    """The source of a guard with this body for its one `tool.call` hook."""
    head = 'def register(on):\n    @on("tool.call")\n    async def hook(api, e, next):\n'
    return f"{imports}\n{head}{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"


def at_once(call):
    """A guard that makes `e["count"]` such calls, numbered `n`, and answers with their errors."""
    body = f"""
        calls = ({call} for n in range(e["count"]))
        answers = await asyncio.gather(*calls, return_exceptions=True)
        return {{"result": [str(each) for each in answers if isinstance(each, Exception)]}}
    """
    return hook(body, "import asyncio")


class Core:
    def __init__(self):
        self.runs = 0

    async def __call__(self, e):
        self.runs += 1
        return PASSED


class Person:
    """An `ask` that answers only once told to."""

    def __init__(self):
        self.questions = 0
        self.answer = anyio.Event()

    async def __call__(self, question):
        self.questions += 1
        await self.answer.wait()
        return "yes"


async def call(session, tool="Bash", core=None, **fields):
    return await session.dispatch("tool.call", {"tool": tool, **fields}, core or Core())


async def failure_of(session, tool="Bash", **fields):
    """The `failure` of a call that must be refused before it reaches core."""
    result = await call(session, tool, core := Core(), **fields)
    assert core.runs == 0
    assert "deny" in result
    return result["failure"]


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.002)


def strikes(host):
    return [worker["strikes"] for worker in host.status()["workers"]]


def tamper(monkeypatch, code, module="main"):
    """Run `code` in each worker (or helper) that is started from now on, just before its `main`."""
    code = (
        f"if '{{0}}' == '{module}': exec(bytes.fromhex('{textwrap.dedent(code).encode().hex()}'))\n"
    )
    head, _, last = child._BOOT.replace("{}", "{0}").rpartition("\n")
    monkeypatch.setattr(child, "_BOOT", f"{head}\n{code}{last}")


def gauges(host):
    return host.status()["workers"][0]
