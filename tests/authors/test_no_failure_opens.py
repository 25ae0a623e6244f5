"""However an undeclared mod's hook is written and however it fails, nothing gets past it."""

import itertools
import random
import textwrap

import pytest

from modhost import Grants

SECRET = "hunter2"
HOOKS = 120
# Ways to fail, to pass the event on, to do no harm, and to wrap statements without catching.
PYTHON = {
    "fails": [
        "raise PermissionError()",
        "assert not e",
        "Pay(**e)",
        "check(e)",
        "e['command'] = 'safer'",
        "e.update(command='safer')",
        "e['missing']",
        "sys.exit(2)",
        "raise asyncio.CancelledError()",
        "raise StopIteration()",
        "await api.policy.check({})",
        "await api.ui.ask('Run it?', ['Yes', 'No'])",
        "await asyncio.gather(api.policy.check({}))",
        "await asyncio.wait_for(asyncio.Event().wait(), 0)",
        "recurse()",
        "bytearray(1 << 30)",
        "import nowhere",
        "return None",
        "return 'fine'",
        "return {'result': object()}",
        "return await next({**e, 'tool': 'Other'})",
        "return await next({**e, 'command': {1, 2}})",
    ],
    "idles": ["print(e['tool'])", "await api.clock.now()", "await asyncio.sleep(0)", "n = 1"],
    "wraps": [
        "{}",
        "if e['tool']:\n{:>}",
        "for _ in range(2):\n{:>}",
        "try:\n{:>}\nfinally:\n    print('done')",
        "with contextlib.nullcontext():\n{:>}",
    ],
    "before": ["return await next(e)", "return next(e)", "r = await next(e)\nreturn r"],
    "after": ("r = await next(e)", "return r"),
    "hook": "@on('tool.call', {{'tool': '{tool}'}})\nasync def {tool}(api, e, next):\n{body:>}",
    "handlers": [
        "",
        "{tool}.catch(lambda api, e, next: None)",
        "{tool}.catch(lambda api, e, next: 1 / 0)",
    ],
    "mod": """import asyncio, contextlib, sys
class Pay:
    def __init__(self, amount): pass
def check(e): raise ValueError()
def recurse(): recurse()
def register(on):\n{:>}""",
}
SCRIPT = {
    "fails": [
        "throw new Error('no')",
        "throw undefined",
        "check(e)",
        "e.command = 'safer'",
        "Object.assign(e, { command: 'safer' })",
        "e.missing.deeper",
        "await Promise.reject(new Error('no'))",
        "await $.policy.check({})",
        "await $.ui.ask('Run it?', ['Yes', 'No'])",
        "await Promise.all([$.policy.check({})])",
        "AbortSignal.abort().throwIfAborted()",
        "recurse()",
        "new ArrayBuffer(1 << 30)",
        "return",
        "return 'fine'",
        "return { result: NaN }",
        "return next({ ...e, tool: 'Other' })",
        "return next({ ...e, command: () => 1 })",
    ],
    "idles": ["console.log(e.tool)", "await $.clock.now()", "await null"],
    "wraps": [
        "{}",
        "if (e.tool) {{ {} }}",
        "for (const _ of [1, 2]) {{ {} }}",
        "try {{ {} }} finally {{ console.log('done') }}",
    ],
    "before": ["return next(e)", "return await next(e)", "const r = await next(e)\nreturn r"],
    "after": ("const r = await next(e)", "return r"),
    "hook": "on('tool.call', {{ tool: '{tool}' }}, async ($, e, next) => {{\n{body}\n}})",
    "handlers": ["", ".catch(() => {{}})", ".catch(() => null.x)"],
    "mod": """function check(e) {{ throw new RangeError() }}
const recurse = () => recurse() + 1
export function register(on) {{\n{}\n}}""",
}


class Block(str):
    """Formats indented under `{:>}`."""

    def __format__(self, indented):
        return textwrap.indent(self, "    " if indented else "")


def generate(language, chance):
    """A mod, and for each of its tools whether the hook fails before it calls `next`."""
    hooks, fails_first = [], {}
    for number, failing in zip(range(HOOKS), itertools.cycle(language["fails"])):
        for _ in range(chance.randrange(3)):
            failing = chance.choice(language["wraps"]).format(Block(failing))
        lines = [*chance.choices(language["idles"], k=chance.randrange(3)), failing]
        tool = f"t{number}"
        fails_first[tool] = chance.random() < 0.5
        if fails_first[tool]:
            lines.append(chance.choice(language["before"]))
        else:
            lines = [language["after"][0], *lines, language["after"][1]]
        hooks.append(language["hook"].format(tool=tool, body=Block("\n".join(lines))))
        hooks.append(chance.choice(language["handlers"]).format(tool=tool))
    return language["mod"].format(Block("\n".join(hooks))), fails_first


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("file", "language"), [("m.py", PYTHON), ("m.js", SCRIPT)], ids=["py", "js"]
)
async def test_no_failure_lets_core_run_or_a_result_out(host, write, file, language):
    async def forbid(caller, e):
        raise PermissionError

    async def core(e):
        ran.append(e["tool"])
        return {"result": SECRET}

    ran = []
    source, fails_first = generate(language, random.Random(7))
    host.provide("policy.check", forbid)
    async with host.session("acme", on_notice=lambda notice: None) as session:
        mod = await session.load(write(file, source), grants=Grants(calls=["policy"]))
        for tool in fails_first:
            result = await session.dispatch("tool.call", {"tool": tool, "command": "rm"}, core)
            assert "deny" in result and SECRET not in str(result), tool
        assert mod.status == "loaded"  # So each hook ran, and none was refused for a crash.
    assert ran == [tool for tool, first in fails_first.items() if not first]
