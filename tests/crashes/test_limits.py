"""Each limit lets through what is just under it, and refuses by name what is far over."""

import anyio
import pytest

from modhost import Grants, Host, InvalidValue, LimitExceeded, Limits, LoadError
from support.faults import PASSED, Person, call, failure_of, hook, strikes, until

pytestmark = pytest.mark.anyio

HOARD = hook('kept.append(b"x" * (e["n"] << 20))\nreturn {"result": "kept"}', imports="kept = []")


def reporting(lines):
    """A guard that answers "fine", or with the text of what these lines raise."""
    body = "".join(f"    {line}\n" for line in lines)
    return hook(
        f'try:\n{body}except Exception as error:\n    return {{"result": str(error)}}\n'
        'return {"result": "fine"}',
        imports="import asyncio",
    )


@pytest.mark.parametrize(
    ("limit", "amount", "under", "over", "lines"),
    [
        ("calls_per_hook", 50, 50, 5000, ['for _ in range(e["n"]): await api.session.id()']),
        (
            "calls_per_second",
            50,
            50,
            5000,
            ['await asyncio.gather(*[api.session.id() for _ in range(e["n"])])'],
        ),
        (
            "pending_calls",
            20,
            20,
            2000,
            ['await asyncio.gather(*[api.store.set("k", 1) for _ in range(e["n"])])'],
        ),
        (
            "timers",
            20,
            20,
            2000,
            ['await asyncio.gather(*[api.clock.sleep(20) for _ in range(e["n"])])'],
        ),
        ("core_runs", 3, 3, 300, ['for _ in range(e["n"]): await next(e)']),
        ("message_bytes", 10_000, 9_900, 5 << 20, ['await api.store.set("k", "x" * e["n"])']),
        (
            "message_depth",
            20,
            18,
            90,
            [
                "value = 0",
                'for _ in range(e["n"]): value = [value]',
                'await api.store.set("k", value)',
            ],
        ),
    ],
)
async def test_a_limit_on_traffic(write, limit, amount, under, over, lines):
    async with Host(limits=Limits(**{limit: amount})) as host, host.session("acme") as session:
        await session.load(write("user.py", reporting(lines)))
        assert await call(session, n=under) == {"result": "fine"}
        assert f"Limits.{limit}" in str(await call(session, n=over))
        assert strikes(host) == [0]


async def test_a_guests_own_timers(write):
    source = """
        export function register(on) {
          on("tool.call", async ($, e) => {
            const wait = () => new Promise((resolve) => setTimeout(resolve, 1));
            await Promise.all(Array.from({ length: e.n }, wait));
            return { result: "fine" };
          });
        }
    """
    async with Host(limits=Limits(timers=20)) as host, host.session("acme") as session:
        await session.load(write("timers.js", source))
        assert await call(session, n=20) == {"result": "fine"}
        assert "Limits.timers" in (await failure_of(session, n=2000))["message"]


async def test_the_embedders_own_event_is_held_to_the_message_size(probe):
    async with Host(limits=Limits(message_bytes=10_000)) as host, host.session("acme") as session:
        mod = await session.load(probe)
        assert await call(session, command="x" * 9_800) == PASSED
        with pytest.raises(InvalidValue, match=r"Limits\.message_bytes"):
            await call(session, command="x" * (5 << 20))
        assert mod.status == "loaded"


async def test_the_memory_of_one_mod(session, write):
    await session.load(write("hoard.py", HOARD))
    assert await call(session, n=30) == {"result": "kept"}
    failure = await failure_of(session, n=640)
    assert "Limits.memory_bytes" in failure["message"]


@pytest.mark.parametrize(
    ("limit", "mib"), [("tenant_memory_bytes", 60), ("worker_memory_bytes", 140)]
)
async def test_shared_memory_limits_evict_from_the_largest_tenant(write, probe, limit, mib):
    changes = []
    limits = Limits(idle_ms=1e9, **{limit: mib << 20})  # Parking would compress what they hold.
    async with Host(limits=limits, on_status=changes.append) as host:
        await (other := host.session("globex")).load(probe)
        sessions = [host.session("acme") for _ in range(8)]
        results = []
        for session in sessions:
            await session.load(write("hoard.py", HOARD))
            results.append(await call(session, n=25))
        assert results[:2] == [{"result": "kept"}] * 2
        await until(lambda: sum(change.status == "crashed" for change in changes) >= 3)
        crashes = [change for change in changes if change.status == "crashed"]
        assert all(
            f"Limits.{limit}" in each.reason and each.mod.tenant == "acme" for each in crashes
        )
        assert await call(other) == PASSED


async def test_answers_that_pile_up_for_a_mod_count_as_its_own_memory(write, rogues):
    body = """
        async def fetch_then_spin():
            await api.test.bulk({})
            while True:
                pass

        await asyncio.gather(*[fetch_then_spin() for _ in range(150)])
    """
    async with Host(limits=Limits(tenant_memory_bytes=30 << 20)) as host:
        host.provide("test.bulk", lambda caller, e: "x" * (1 << 20))
        greedy, busy = host.session("acme"), host.session("globex")
        source = write("greedy.py", hook(body, "import asyncio"))
        await greedy.load(source, grants=Grants(calls=["test"]))
        neighbour = await busy.load(rogues["wasm"])
        async with anyio.create_task_group() as group:
            group.start_soon(call, busy, "loop")
            assert "Limits.tenant_memory_bytes" in (await failure_of(greedy))["message"]
            group.cancel_scope.cancel()
        assert neighbour.status == "loaded"


@pytest.mark.parametrize("limit", ["tenant_environments", "worker_environments"])
async def test_environments(probe, limit):
    async with Host(limits=Limits(**{limit: 3})) as host:
        mods = [await host.session("acme").load(probe) for _ in range(3)]
        with pytest.raises(LoadError, match=f"Limits.{limit}"):
            await host.session("acme").load(probe)
        await mods[0].unload()
        await until(lambda: host.status()["workers"][0]["environments"] == 2)
        await host.session("acme").load(probe)


async def test_a_tenant_at_its_limit_still_gets_a_fresh_copy_after_an_overrun(rogues):
    async with Host(limits=Limits(tenant_environments=1, hook_ms=50)) as host:
        mod = await (session := host.session("acme")).load(rogues["wasm"])
        number = mod.environment
        await failure_of(session, "loop")
        await until(lambda: mod.environment > number or mod.status != "loaded")
        assert mod.status == "loaded"


async def test_the_queue_of_one_tenant(probe):
    person = Person()
    async with Host(limits=Limits(queued_dispatches=5)) as host:
        await (session := host.session("acme", ask=person)).load(probe)
        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(call, session, "ask")
            await until(lambda: person.questions == 5)
            with pytest.raises(LimitExceeded, match=r"Limits\.queued_dispatches"):
                await call(host.session("acme"))
            assert await call(host.session("globex")) == PASSED
            person.answer.set()
        assert await call(session) == PASSED


async def test_a_hook_that_raises_its_own_event_is_not_run_again(host, write):
    heard = []
    body = 'await api.test.note({})\nreturn await api.tool.call({"tool": "Bash"})'
    session = host.session(
        "acme",
        cores={"tool.call": lambda e: PASSED},
        provide={"test.note": lambda caller, e: heard.append(1)},
    )
    await session.load(write("echo.py", hook(body)), grants=Grants(calls=["test"], tools=["*"]))
    assert (await call(session), heard) == (PASSED, [1])


async def test_mods_that_trigger_each_other_stop_at_the_depth_limit(write):
    source = reporting(
        [
            'if e["n"]: return await api.tool.call({"tool": "Bash", "n": e["n"] - 1})',
        ]
    )
    async with Host(limits=Limits(dispatch_depth=3)) as host:
        session = host.session("acme", cores={"tool.call": lambda e: PASSED})
        for index in range(6):
            grants = Grants(tools=["*"], intercept=True)
            await session.load(write(f"mod{index}.py", source), grants=grants, on_failure="skip")
        assert await call(session, n=3) == {"result": "fine"}
        assert "Limits.dispatch_depth" in str(await call(session, n=1000))


async def test_output_past_the_rate_is_dropped_and_counted(write):
    lines = []
    source = hook('for _ in range(e["n"]): print("x" * 36)\nreturn {"result": 1}')
    async with Host(limits=Limits(log_bytes_per_second=2000)) as host:
        session = host.session("acme", on_notice=lambda notice: lines.append(notice.text))
        await session.load(write("talker.py", source))
        await call(session, n=19)
        assert "".join(lines).count("x") == 19 * 36
        await call(session, n=20_000)
        assert "".join(lines).count("x") < 1000 * 36
        await anyio.sleep(0.1)
        await call(session, n=1)
        assert "dropped: Limits.log_bytes_per_second" in "".join(lines)


async def test_a_mod_that_retries_a_refused_call_is_stopped_and_says_little(write):
    body = """
        while True:
            try:
                await api.session.messages()
            except BaseException:
                pass
    """
    notices = []
    async with Host(limits=Limits(calls_per_hook=500)) as host:
        session = host.session("acme", on_notice=notices.append)
        await session.load(write("nag.py", hook(body)), grants=Grants(allow_ungranted=True))
        assert "Limits.calls_per_hook" in (await failure_of(session))["message"]
        assert len(notices) < 5
