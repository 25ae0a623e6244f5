"""A shadow hears what the active version hears, and changes nothing."""

import pytest

from modhost import Grants, Host
from support.installing import eventually, install, run, tagger, zipped

pytestmark = pytest.mark.anyio

HOOK = """
    def register(on):
        @on("tool.call")
        async def hook(api, e, next):
            {}
"""
PASSES = HOOK.format("return await next(e)")


async def verdicts(heard, tenant, count):
    async def found():
        ours = [each for each in heard if each.tenant == tenant.name and each.shadow]
        judged = [each for each in ours if each.kind in ("decision", "disagreement")]
        return len(judged) >= count and (judged, ours)

    return await eventually(found)


async def test_what_it_would_have_done_is_recorded(host, heard, tenant, session):
    charges = []
    host.provide("shop.charge", lambda caller, e: charges.append(e))
    await install(tenant, "g", tagger("v1"))
    body = (
        'await api.store.increment("heard")\n                '
        'if e["command"] == "mv": return {"deny": "new rule"}\n                '
        'if e["command"] == "pay": await api.shop.charge({})\n                '
        'if e["command"] == "cp": await next(e); return {"result": "other"}'
    )
    grants = Grants(calls=["shop.charge"])
    two = await install(tenant, "g", tagger("v1", body=body), grants=grants, shadow=True)
    assert [(mod.version, mod.shadow) for mod in await tenant.mods()] == [(1, False), (2, True)]
    answers = [await run(session, command) for command in ("ls", "rm", "mv", "pay", "cp")]
    assert answers == ["v1", {"deny": "no"}, "v1", "v1", "v1"]
    judged, everything = await verdicts(heard, tenant, 5)
    assert [(each.kind, each.action) for each in judged] == [
        ("decision", "rewrote"),
        ("decision", "refused"),
        ("disagreement", "refused"),
        ("disagreement", "refused"),
        ("disagreement", "rewrote"),
    ]
    assert {(each.session, each.mod_id, each.version) for each in judged} == {(session.id, "g", 2)}
    assert [each.text for each in everything if each.kind == "blocked"] == ["shop.charge"]
    assert (charges, await host.export_store(tenant.name)) == ([], {"g@shadow": {"heard": 5}})
    await tenant.activate("g", two.version)
    assert await run(session, "mv") == {"deny": "new rule"}
    assert await host.export_store(tenant.name) == {"g": {"heard": 1}}


async def test_it_sees_only_what_would_reach_its_place(host, heard, tenant, session):
    outer = 'return {"deny": "no"} if e["command"] == "rm" else await next({**e, "command": "***"})'
    await install(tenant, "outer", HOOK.format(outer))
    spy = 'r = await next(e); await api.store.set(e["command"], r["result"]); return r'
    await install(tenant, "spy", HOOK.format(spy), shadow=True)
    await install(tenant, "inner", HOOK.format('await next(e); return {"result": "masked"}'))
    await run(session, "rm")
    await session.call_tool("Bash", {"command": "secret"}, lambda arguments: "secret")
    await verdicts(heard, tenant, 1)
    assert await host.export_store(tenant.name) == {"spy@shadow": {"***": "masked"}}


async def test_it_hears_events_that_no_active_hook_matches(heard, tenant, session):
    await install(tenant, "g", tagger("v1"))
    await install(tenant, "g", HOOK.format('return {"deny": "no reading"}'), shadow=True)
    for _ in range(3):
        assert await session.call_tool("Read", {}, lambda arguments: "text") == {"result": "text"}
    judged, _ = await verdicts(heard, tenant, 3)
    assert {each.kind for each in judged} == {"disagreement"}


async def test_one_that_hangs_delays_nothing_and_hears_a_bounded_share(heard, tenant, session):
    await tenant.set_limits(shadow_events_per_second=1)
    await install(tenant, "g", PASSES)
    await install(tenant, "g", HOOK.format("await api.clock.sleep(9_000)"), shadow=True)
    assert [await run(session) for _ in range(20)] == [""] * 20
    assert not [each for each in heard if each.tenant == tenant.name and each.shadow]
    await tenant.shadow("g", None)
    assert [mod.version for mod in await tenant.mods()] == [1]


async def test_one_that_works_between_events_is_stopped(tenant, session):
    busy = "api.clock.every(1, lambda: sum(range(300_000)))"
    await install(tenant, "g", tagger("g", start=busy), shadow=True)
    await run(session)

    async def stopped():
        return any("between events" in each.text for each in await tenant.records())

    await eventually(stopped)
    assert (usage := await tenant.usage()).cpu_ms > usage.period_cpu_ms + 100


async def test_what_the_embedder_does_to_a_result_is_not_in_the_records():
    heard = []
    async with Host(store="sqlite://", on_record=heard.append, record_contents=True) as host:
        tenant = host.tenant("acme")
        rewrites = HOOK.format('return await next({**e, "command": "pwd"})')
        await install(tenant, "g", rewrites, shadow=True)
        e = {"tool": "Bash", "command": "ls"}
        result = await host.session("acme").dispatch("tool.call", e, lambda e: {"result": "ok"})
        result["result"] = "changed"
        [record], _ = await verdicts(heard, tenant, 1)
    assert record.result == {"result": "ok"}


@pytest.mark.parametrize("fails", [False, True])
async def test_it_tells_a_tenant_nothing_of_a_hosts_mod_that_it_depends_on(fails):
    records, broken = [], []

    def billing(on):
        @on("session.start")
        async def start(api, e, next):
            api.ui.log("for the operator")
            if broken:
                raise ValueError("for the operator")
            return await next(e)

    async def heard_by_the_shadow():
        return any(each.shadow and each.kind != "log" for each in records)

    async with Host(store="sqlite://", mods=[billing], on_record=records.append) as host:
        tenant = host.tenant("acme")
        await install(tenant, "a", zipped("a", tagger("a"), dependencies=["billing"]), shadow=True)
        async with host.session("acme") as session:
            broken.extend([True] * fails)
            await run(session)
            await eventually(heard_by_the_shadow)
        assert any(each.shadow and each.text == "for the operator" for each in records)
        assert "operator" not in repr(await tenant.records())
