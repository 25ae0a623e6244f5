"""A mod is loaded once for all of a tenant's sessions, and none of them can tell."""

import anyio
import pytest

from modhost import Host, Limits, LoadError
from support.faults import call, gauges, hook, until

pytestmark = pytest.mark.anyio

COUNTER = hook('seen.append(1)\nreturn {"result": len(seen)}', "seen = []")


def script(top, answer):
    return (
        f"{top}\nexport function register(on) {{ on('tool.call', () => ({{ result: {answer} }})) }}"
    )


async def answers(host, mod, count=4, tenant="acme"):
    """One from each of some sessions that follow one another."""
    found = []
    for _ in range(count):
        async with host.session(tenant) as session:
            await session.load(mod)
            found.append((await call(session))["result"])
    return found


@pytest.mark.parametrize("name", ["count.py", "count.js"])
async def test_a_mod_seen_before_costs_nothing_until_it_is_needed(host, write, name):
    mod = write(name, COUNTER if name == "count.py" else script("let seen = 0", "++seen"))
    assert await answers(host, mod) == [1] * 4
    await until(lambda: gauges(host)["awake"] == 0)
    sessions = [host.session("acme") for _ in range(50)]
    clones = [await session.load(mod) for session in sessions]
    assert [await call(sessions[0]) for _ in range(2)] == [{"result": 1}, {"result": 2}]
    assert gauges(host)["awake"] <= 1
    assert [clone.usage.cpu_ms for clone in clones[1:]] == [0] * 49
    assert len({clone.environment for clone in clones}) == 50
    # A quick load would tell another tenant what this one runs.
    assert (await host.session("globex").load(mod)).usage.cpu_ms > 0


async def test_sessions_that_open_together_load_it_once(host, write):
    mod, loaded = write("count.py", COUNTER), []

    async def load():
        loaded.append(await host.session("acme").load(mod))

    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(load)
    assert sum(each.usage.cpu_ms > 0 for each in loaded) == 1


FRESH_IN_PYTHON = [
    ("import uuid\nvalue = str(uuid.uuid4())", "value"),
    ("import secrets\nvalue = secrets.token_hex()", "value"),
    ("from random import random\nvalue = random()", "value"),
    ("import random\nvalue = random.randrange(1 << 50)", "value"),
    ("import random\ndice = random.Random()", "dice.random()"),
    ("import time\nvalue = time.time()", "value"),
    ("import time\nvalue = time.monotonic()", "value"),
    ("import datetime\nvalue = str(datetime.datetime.now())", "value"),
    ("from random import random", "random()"),
    ("import random\nrandom.seed(1)\nrandom.seed()", "random.gauss()"),
    ("from stamped import value", "value"),
    ("import plain, own", "own.value"),
]
FRESH_IN_JAVASCRIPT = [
    ("const value = Math.random()", "value"),
    ("const value = crypto.randomUUID()", "value"),
    ("const value = Date.now()", "value"),
    ("const value = performance.timeOrigin", "value"),
    ("import { value } from './own.js'", "value"),
    ("", "Math.random()"),
    ("", "performance.timeOrigin"),
]
FILES = {
    "vendor/stamped.py": "import os\nvalue = os.urandom(8).hex()",
    "vendor/plain.py": "",
    "hooks/own.py": "import plain, time\nvalue = time.time_ns() // 1000",
    "hooks/own.js": "export const value = Math.random()",
}


async def test_nothing_drawn_in_one_session_shows_in_another(host, write_mod):
    sources = [
        *(("py", hook(f'return {{"result": {value}}}', top)) for top, value in FRESH_IN_PYTHON),
        *(("js", script(top, value)) for top, value in FRESH_IN_JAVASCRIPT),
    ]
    for number, (suffix, source) in enumerate(sources):
        mod, found = write_mod(f"fresh{number}.{suffix}", source, FILES), []
        for _ in range(4):
            found += await answers(host, mod, 1)
            await anyio.sleep(0.003)  # JavaScript's clock counts milliseconds.
        assert len(set(found)) == 4, source


async def test_a_seed_that_the_mod_chose_holds_in_every_session(host, write):
    mod = write(
        "dice.py", hook('return {"result": random.random()}', "import random\nrandom.seed(1)")
    )
    assert await answers(host, mod) == [0.13436424411240122] * 4


async def test_a_clone_counts_time_from_its_own_load(host, write):
    mod = write("age.js", script("", "performance.now()"))
    await answers(host, mod)
    await anyio.sleep(0.2)
    began = anyio.current_time()
    await (session := host.session("acme")).load(mod)
    await anyio.sleep(0.05)
    assert 50 <= (await call(session))["result"] <= (anyio.current_time() - began) * 1000 + 1


async def test_log_records_count_time_from_the_sessions_own_first(host, write):
    body = 'return {"result": logging.makeLogRecord({}).relativeCreated}'
    mod = write("age.py", hook(body, "import logging"))
    assert await answers(host, mod) == [0] * 4
    await (session := host.session("acme")).load(mod)
    first, second = [(await call(session))["result"] for _ in range(2)]
    assert first < second


async def test_what_a_top_level_prints_or_schedules_happens_in_each_session(host, write):
    source = script("console.log('hello'); let rang; setTimeout(() => (rang = true), 1)", "!!rang")
    mod, heard = write("loud.js", source), []
    for _ in range(3):
        await (session := host.session("acme", on_notice=heard.append)).load(mod)
        with anyio.fail_after(60):
            while await call(session) != {"result": True}:
                await anyio.sleep(0.002)
    await until(lambda: [notice.text for notice in heard] == ["hello"] * 3)


async def test_imports_keep_their_order_when_they_are_run_ahead(host, write_mod):
    files = {
        f"vendor/{name}.py": f"from trail import marks\nmarks.append('{name}')" for name in "abc"
    }
    files |= {
        "vendor/trail.py": "marks = []",
        "hooks/own.py": "import b, trail\ntrail.marks += 'o'",
    }
    top = "import trail, a, own, time\ntrail.marks += 'm'\nimport c\ntime.time()"
    mod = write_mod("ordered.py", hook("return {'result': ''.join(trail.marks)}", top), files)
    assert await answers(host, mod) == ["abomc"] * 4


async def test_other_options_and_edited_files_are_loaded_anew(host, write):
    source = """
        def register(on, options):
            answer = {"result": f"one {options['size']}"}
            on("tool.call", lambda api, e, next: answer)
    """
    for text, size in (("one", 1), ("one", 2), ("one", 1), ("two", 1)):
        await (session := host.session("acme")).load(
            write("sized.py", source.replace("one", text)), options={"size": size}
        )
        assert await call(session) == {"result": f"{text} {size}"}


async def test_a_policy_judges_every_load(host, write):
    def policy(on):
        on("plugin.register", lambda api, e, next: {"refuse": "Not today."})

    await answers(host, mod := write("count.py", COUNTER))
    await (session := host.session("acme")).load(policy, tier="prepend")
    with pytest.raises(LoadError, match="Not today"):
        await session.load(mod)


async def test_unused_templates_are_dropped_before_they_fill_their_tenant(write):
    limits = Limits(tenant_memory_bytes=48 << 20)
    async with Host(limits=limits) as host:
        for number in range(12):
            top = f"import random\nkept = random.Random({number}).randbytes(6 << 20)"
            mod = write("heavy.py", hook('return {"result": len(kept)}', top))
            assert await answers(host, mod, 2) == [6 << 20] * 2
        await until(lambda: gauges(host)["accounted_bytes"] < 24 << 20)
