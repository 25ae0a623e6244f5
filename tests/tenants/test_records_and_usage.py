import sys

import anyio
import pytest

from modhost import Host, Limits
from support.installing import eventually, install, run, tagger, zipped

pytestmark = pytest.mark.anyio

BURN = "sum(range(200_000))"


async def test_records_say_who_did_what_and_hold_no_contents(heard, tenant, session):
    body = 'print("checking"); assert e["command"] != "odd", "an odd one"'
    await install(tenant, "g", tagger("g", body=body), filename="guard.py")
    for n, command in enumerate(("private", "rm", "odd")):
        await session.call_tool("Bash", {"command": command}, lambda arguments: "", id=f"call-{n}")
    ours = [each for each in heard if each.tenant == tenant.name and each.event != "session.start"]
    assert [(each.kind, each.call, each.action) for each in ours if each.kind != "log"] == [
        ("decision", "call-0", "rewrote"),
        ("decision", "call-1", "refused"),
        ("failure", "call-2", "refused"),
    ]
    assert [each.text for each in ours if each.kind == "log"] == ["checking"] * 3
    assert {(x.session, x.mod, x.mod_id, x.version) for x in ours} == {
        (session.id, "guard", "g", 1)
    }
    assert "an odd one" in ours[-1].text and any(each.cpu_ms for each in ours)
    assert "private" not in repr(ours)
    assert await tenant.records() == ours


async def test_contents_go_to_the_embedder_when_asked_and_its_mods_stay_its_own():
    def policy(on):
        @on("tool.call")
        async def note(api, e, next):
            api.ui.log("for the operator")
            return await next(e)

    heard = []
    settings = {"on_record": heard.append, "record_contents": True, "mods": [policy]}
    async with Host(store="sqlite://", **settings) as host, host.session("acme") as session:
        await install(host.tenant("acme"), "g", tagger("g"))
        await run(session, "rm")
        [refusal] = [each for each in heard if each.action == "refused"]
        assert (refusal.e["command"], refusal.result) == ("rm", {"deny": "no"})
        assert "for the operator" in [each.text for each in heard]
        assert [(each.mod, each.e) for each in await host.tenant("acme").records()] == [("g", None)]


async def test_a_tenant_keeps_only_its_latest_records(tenant, session):
    await tenant.set_limits(kept_records=5)
    await install(tenant, "g", tagger("g"))
    for n in range(12):
        await session.call_tool("Bash", {"command": "rm"}, str, id=str(n))
        found = await tenant.records()
    assert [each.call for each in found] == ["7", "8", "9", "10", "11"]


async def test_usage_and_a_spent_quota_survive_a_restart(url):
    limits = Limits(cpu_quota_period_ms=10**15)
    async with Host(store=url, limits=limits) as host, host.session("acme") as session:
        await install(host.tenant("acme"), "g", tagger("g", body=BURN))
        await run(session)
        used = host.usage("acme").cpu_ms
        await host.tenant("acme").set_limits(cpu_quota_ms=used / 2)
    async with Host(store=url, limits=limits) as host:
        assert "quota" in str(await run(host.session("acme")))
        assert (await host.tenant("acme").usage()).cpu_ms >= used - 0.01


async def test_a_guard_out_of_quota_refuses_and_an_observer_is_skipped(host, tenant, session):
    watcher = tagger("w").replace(b'"Bash"', b'["Bash", "Read"]')
    await install(tenant, "w", zipped("w", watcher, modhost={"observer": True}))
    await install(tenant, "g", tagger("g", body=BURN))
    quota = (await tenant.usage()).period_cpu_ms + 30
    await tenant.set_limits(cpu_quota_ms=quota, cpu_quota_period_ms=10**15)

    async def refusal():
        return isinstance(answer := await run(session), dict) and answer

    assert "cpu_quota_ms" in (await eventually(refusal))["failure"]["message"]
    assert await session.call_tool("Read", {"command": ""}, lambda arguments: "") == {"result": ""}
    await tenant.set_limits(cpu_quota_ms=None)
    assert await run(session) == "wg"


async def test_a_quota_comes_back_with_the_next_period(tenant, session):
    await install(tenant, "g", tagger("g", body=BURN))
    await tenant.set_limits(cpu_quota_ms=0.5, cpu_quota_period_ms=300)
    for refused in (True, False):
        with anyio.fail_after(60):
            while isinstance(await run(session), dict) != refused:
                await anyio.sleep(0.01)


async def test_limits_differ_by_tenant(host, tenant, session):
    body = 'await api.store.set("k", "x" * 500)'
    for each in (tenant, host.tenant("neighbour")):
        await install(each, "g", tagger("g", body=body))
    await tenant.set_limits(store_bytes=100)
    assert "store_bytes" in (await run(session))["failure"]["message"]
    assert await run(host.session("neighbour")) == "g"
    assert (await tenant.limits()).store_bytes == 100
    for wrong in ({"message_depth": 3}, {"store_bytes": -1}):
        with pytest.raises(ValueError, match=min(wrong)):
            await tenant.set_limits(**wrong)


@pytest.mark.parametrize(
    ("limit", "body"),
    [
        ({"memory_bytes": 8 << 20}, "bytearray(16 << 20)"),
        ({"hook_ms": 5_000}, "assert next.budget.ms == 10_000"),
        ({"calls_per_hook": 5}, "[await api.clock.now() for _ in range(6)]"),
    ],
    ids=["memory", "time", "calls"],
)
async def test_a_plan_reaches_into_the_sandboxes_of_open_sessions(tenant, session, limit, body):
    await install(tenant, "g", tagger("g", body=body))
    assert await run(session) == "g"
    await tenant.set_limits(**limit)
    assert (await run(session))["failure"]["mod"] == "g"
    await tenant.set_limits(**dict.fromkeys(limit))
    assert await run(session) == "g"


async def test_a_plan_may_keep_more_records_than_the_host_does():
    async with Host(store="sqlite://", limits=Limits(kept_records=2)) as host:
        await (tenant := host.tenant("acme")).set_limits(kept_records=20)
        await install(tenant, "g", tagger("g"))
        async with host.session("acme") as session:
            for _ in range(20):
                await run(session, "rm")
        assert [each.action for each in await tenant.records()] == ["refused"] * 20


async def test_a_limit_that_no_worker_could_be_sent_is_refused(tenant, session):
    with pytest.raises(ValueError, match="store_bytes can be at most"):
        await tenant.set_limits(store_bytes=10**20)
    with pytest.raises(ValueError, match="hook_ms can be at most"):
        Limits(hook_ms=10**20)
    await tenant.set_limits(store_bytes=sys.maxsize, kept_records=sys.maxsize)
    await install(tenant, "g", tagger("g"))
    assert await run(session) == "g"
