"""Every session has its tenant's mods, all of them, through every change."""

import anyio
import pytest

from modhost import Grants, HookFailed, Host, LoadError, ModhostError
from support.installing import eventually, install, run, tagger

pytestmark = pytest.mark.anyio


async def test_changes_leave_no_gap_under_traffic(host, tenant):
    await install(tenant, "a", tagger("a"))
    await install(tenant, "b", tagger("b"))
    sessions, seen = [host.session(tenant.name) for _ in range(20)], set()

    async def traffic(session):
        while True:
            assert await run(session, "rm") == {"deny": "no"}
            seen.add(await run(session))
            await anyio.sleep(0.01)

    async with anyio.create_task_group() as group:
        for session in sessions[::4]:
            group.start_soon(traffic, session)
        await install(tenant, "a", tagger("A"), filename="renamed.py")
        await tenant.configure("b", options={"suffix": "!"}, grants=Grants(env=["X"]))
        await tenant.order(["b", "a"])
        await tenant.activate("a", 1)
        assert {await run(session) for session in sessions} == {"b!a"}
        group.cancel_scope.cancel()
    assert seen <= {"ab", "Ab", "Ab!", "b!A", "b!a"}
    for session in sessions:
        await session.aclose()


async def test_idle_sessions_catch_up_only_when_used(host, tenant):
    sessions = [host.session(tenant.name) for _ in range(50)]
    assert not sessions[0].hears("tool.call")
    await install(tenant, "a", tagger("a", 'await api.store.increment("starts")'))
    assert (await host.export_store(tenant.name))["a"]["starts"] <= 16
    assert sessions[0].hears("tool.call")
    assert await run(sessions[0], "rm") == {"deny": "no"}
    for session in sessions:
        await session.aclose()


async def test_a_removed_mods_timer_reaches_nothing_even_in_an_idle_session(host, tenant):
    ticks = []
    host.provide("shop.tick", lambda caller, e: ticks.append(caller.session))
    start = "api.clock.every(20, lambda: api.shop.tick({}))"
    await install(tenant, "a", tagger("a", start), grants=Grants(calls=["shop.tick"]))
    async with host.session(tenant.name) as oldest:
        newer = [host.session(tenant.name) for _ in range(16)]
        await eventually(lambda: anyio.to_thread.run_sync(len, ticks))
        await tenant.remove("a")
        ticks.clear()

        async def is_gone():
            return not oldest.mods

        await eventually(is_gone)
        assert len(ticks) <= 1  # One may have been under way.
    for session in newer:
        await session.aclose()


async def test_a_session_that_lacks_a_mod_refuses_until_it_has_it(host, tenant, write):
    await install(tenant, "a", tagger("a"))
    await install(tenant, "b", tagger("b", 'assert await api.store.increment("starts") == 1'))
    async with host.session(tenant.name) as first, host.session(tenant.name) as second:
        assert await run(first) == "ab"
        refusal = await second.call_tool("Read", {}, lambda arguments: pytest.fail("it ran"))
        assert "b: " in refusal["failure"]["message"] and not refusal["failure"]["coreRan"]
        with pytest.raises(HookFailed):
            await second.dispatch("turn.start", {"text": "hi"})
        with pytest.raises(LoadError):
            await second.load(write("own.py", tagger("own").decode()))
        await install(tenant, "b", tagger("B"))
        assert await run(second) == "aB"


async def test_a_sessions_own_mods_stay_after_the_installed_ones(tenant, session, write):
    await session.load(write("own.py", tagger("own").decode()))
    await install(tenant, "a", tagger("a"))
    assert await run(session) == "aown"
    with pytest.raises(ModhostError, match="tenant"):
        await session.mods[0].unload()
    with pytest.raises(LoadError, match="and so its store"):
        await session.load(write("thief.py", tagger("t").decode()), id="a")


async def test_context_says_whose_conversation_it_is(host, tenant):
    body = 'return {"result": await api.session.context()}'
    await install(tenant, "a", tagger("a", body=body))
    context = {"user": "u-17"}
    async with host.session(tenant.name, context=context) as one, host.session(tenant.name) as two:
        context["user"] = "changed"
        assert (await run(one), await run(two)) == ({"user": "u-17"}, {})
    with pytest.raises(ValueError, match="context"):
        host.session(tenant.name, context={"user": object()})


async def test_another_host_follows_and_racing_installs_both_count(url):
    async with Host(store=url) as one, Host(store=url) as two, two.session("acme") as session:
        async with anyio.create_task_group() as group:
            for host, id in ((one, "a"), (two, "b")):
                group.start_soon(install, host.tenant("acme"), id, tagger(id))
        await one.tenant("acme").order(["b", "a"])
        await one.tenant("acme").configure("a", options={"suffix": "!"})

        async def has_all():
            return await run(session) == "ba!"

        await eventually(has_all)


async def test_a_tenant_is_not_told_why_a_mod_of_the_hosts_failed(tmp_path):
    def policy(on):
        @on("session.start")
        async def start(api, e, next):
            (tmp_path / "rules.txt").read_text()
            return await next(e)

    (tmp_path / "rules.txt").touch()
    async with Host(store="sqlite://", mods=[policy]) as host:
        await install(tenant := host.tenant("acme"), "a", tagger("a"))
        (tmp_path / "rules.txt").unlink()
        with pytest.raises(LoadError) as refused:
            await install(tenant, "b", tagger("b"))
        async with host.session("acme") as session:
            refusal = await session.call_tool("Read", {}, lambda arguments: pytest.fail("it ran"))
        [record] = await tenant.records()
    assert "rules.txt" not in str(refused.value) + record.text + refusal["deny"]
    assert "rules.txt" in str(refused.value.__cause__)
    assert "rules.txt" in refusal["failure"]["message"]
