"""A `session.start` that only registers is run a few times for all sessions, and none can tell."""

import anyio
import pytest

from modhost import Grants, LoadError
from support.faults import call

pytestmark = pytest.mark.anyio

SESSIONS = 6
SOURCES = {
    "py": """
        import random, time

        def register(on):
            seen = []

            @on("session.start")
            async def start(api, e, next):
                seen.append(await api.command.register({"name": "greet", "description": "Hi"}))
                await api.tool.register(
                    {"name": "t", "description": "T", "inputSchema": {"type": "object"}}
                )
                seen.append(%s)
                return await next(e)

            on("tool.call", lambda api, e, next: {"result": seen})
    """,
    "js": """
        export function register(on) {
          const seen = []
          on('session.start', async ($, e, next) => {
            seen.push(await $.command.register({ name: 'greet', description: 'Hi' }))
            await $.tool.register({ name: 't', description: 'T', inputSchema: { type: 'object' } })
            seen.push(%s)
            return next(e)
          })
          on('tool.call', () => ({ result: seen }))
        }
    """,
}
FRESH = [
    ("py", "time.time()"),
    ("py", "random.random()"),
    ("py", "await api.session.id()"),
    ("py", "await api.store.increment('starts')"),
    ("js", "Math.random()"),
    ("js", "Date.now()"),
    ("js", "performance.now()"),
    ("js", "next.budget.remainingMs"),
    ("js", "await $.session.id()"),
]


async def opened(host, mod, **settings):
    session = host.session("acme", **settings)
    return session, await session.load(mod)


async def kept(host, write, language="py"):
    """A mod whose start no longer runs."""
    mod = write(f"greeter.{language}", SOURCES[language] % "e['cwd']")
    for _ in range(SESSIONS):
        session, loaded = await opened(host, mod)
        cpu_ms = loaded.usage.cpu_ms
        await call(session)
    assert cpu_ms == 0
    return mod


@pytest.mark.parametrize("language", SOURCES)
async def test_a_session_gets_the_outcome_of_a_start_that_it_did_not_run(host, write, language):
    mod = await kept(host, write, language)
    for _ in range(2):
        session, _ = await opened(host, mod)
        assert [each.name for each in session.commands] == ["greet"]
        assert session.tools[0].details["inputSchema"] == {"type": "object"}
        session.tools[0].details["inputSchema"]["type"] = "edited by the embedder"
        assert await call(session) == {"result": [{"command": "greet"}, "/"]}
    session, _ = await opened(host, mod, cwd="/work")
    assert (await call(session))["result"][1] == "/work"


async def test_what_a_start_draws_or_asks_for_is_each_sessions_own(host, write):
    for number, (language, value) in enumerate(FRESH):
        mod = write(f"fresh{number}.{language}", SOURCES[language] % value)
        for _ in range(SESSIONS):
            _, loaded = await opened(host, mod)
            assert loaded.usage.cpu_ms > 0, value


async def test_what_a_start_prints_or_schedules_happens_in_each_session(host, write):
    source = SOURCES["js"] % "setTimeout(() => console.log('later'), 20)"
    for mod in write("late.js", source), write("loud.py", SOURCES["py"] % "print('now')"):
        for _ in range(SESSIONS):
            heard = anyio.Event()
            await opened(host, mod, on_notice=lambda notice, heard=heard: heard.set())
            with anyio.fail_after(60):
                await heard.wait()


async def test_a_start_runs_wherever_its_calls_could_be_answered_otherwise(host, write):
    mod = await kept(host, write)

    def policy(on):
        on("command.register", lambda api, e, next: {"deny": "No commands."})

    await (session := host.session("acme")).load(policy, tier="prepend")
    with pytest.raises(LoadError, match="No commands"):
        await session.load(mod)

    await (session := host.session("acme")).load(write("rival.py", SOURCES["py"] % "0"))
    with pytest.raises(LoadError, match="rival has already registered greet"):
        await session.load(mod)

    with pytest.raises(LoadError, match="not granted"):
        await host.session("acme").load(mod, grants=Grants(defaults=False, allow_ungranted=True))
