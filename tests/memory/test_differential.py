"""A mod that is cloned and parked answers exactly as one that is loaded and stays awake."""

import random
from itertools import count
from pathlib import Path

import anyio
import pytest

from modhost import Grants, Host, Limits
from support.cc import compile_c
from support.faults import call, gauges, until

pytestmark = pytest.mark.anyio

MODS = Path(__file__).with_name("mods")
TOOLS = ("grow", "shrink", "edit", "match", "count", "sleep", "wait", "resume", "reopen")
# A mod that reads the clock as it loads is cloned from before its top level.
READS_THE_CLOCK = {".py": "\nimport time\ntime.time()\n", ".js": "\nDate.now();\n"}
PLAIN_TENANTS = (f"plain-{number}" for number in count())


class Conversation:
    def __init__(self, host, tenant):
        self.session = host.session(tenant, provide={"test.wait": self._wait})
        self._waiting = []

    async def _wait(self, caller, e):
        self._waiting.append(released := anyio.Event())
        await released.wait()
        return len(self._waiting)

    async def do(self, tool, n, answers, group):
        async def ask():
            answers.append(await call(self.session, tool, n=n))

        waiting, answered = len(self._waiting), len(answers)
        if tool == "wait":
            group.start_soon(ask)
            await until(lambda: len(self._waiting) > waiting)
        elif tool == "resume" and waiting:
            self._waiting.pop(n % waiting).set()
            await until(lambda: len(answers) > answered)
        else:
            await ask()

    async def close(self, answers, group):
        while self._waiting:
            await self.do("resume", 0, answers, group)
        await self.session.aclose()


async def play(host, mod, script, tenant_of, *, park):
    answers, conversations = [], {}
    async with anyio.create_task_group() as group:
        for who, tool, n, pause in script:
            if tool == "reopen" and who in conversations:
                await conversations.pop(who).close(answers, group)
            if who not in conversations:
                conversations[who] = Conversation(host, tenant_of())
                await conversations[who].session.load(mod, grants=Grants(calls=["test.wait"]))
            await conversations[who].do(tool, n, answers, group)
            if park and pause:
                await until(lambda: gauges(host)["awake"] == 0)
        for conversation in conversations.values():
            await conversation.close(answers, group)
    return answers


@pytest.mark.parametrize("system", [pytest.param("linux", marks=pytest.mark.linux), "posix"])
async def test_cloned_and_parked_mods_answer_as_plain_ones(tmp_path, monkeypatch, write, system):
    mods = [compile_c(MODS / "keeper.c", tmp_path / "keeper.wasm")]
    for suffix, line in READS_THE_CLOCK.items():
        mods.append(path := MODS / f"keeper{suffix}")
        mods.append(write(f"timed{suffix}", path.read_text() + line))
    seeds, steps = (2, 30) if system == "linux" else (1, 12)
    monkeypatch.setenv("MODHOST_SYSTEM", system)
    async with Host(limits=Limits(idle_ms=1e9), one_wall=True) as plain:
        # Templates stay shared, with their spares, for as long as `idle_ms`.
        for idle_ms in (0.01, 100):
            async with Host(limits=Limits(idle_ms=idle_ms), one_wall=True) as host:
                for mod, seed in ((mod, seed) for mod in mods for seed in range(seeds)):
                    dice = random.Random(f"{mod.name} {idle_ms} {seed}")
                    script = [
                        (
                            dice.randrange(4),
                            dice.choice(TOOLS),
                            int(2 ** dice.uniform(0, 16)),
                            dice.random() < (0.5 if idle_ms < 1 else 0.1),
                        )
                        for _ in range(steps)
                    ]
                    wanted = await play(plain, mod, script, PLAIN_TENANTS.__next__, park=False)
                    assert all("result" in answer for answer in wanted)
                    found = await play(host, mod, script, lambda: "acme", park=True)
                    assert found == wanted, (mod.name, idle_ms, seed)
                assert gauges(host)["wakings"] > 0
        assert gauges(plain)["wakings"] == 0
