"""An open session ends up as a new one would, and nothing but a saved change alters it."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import anyio
import pytest

from modhost import Grants, Host, Limits, LoadError, blocking
from modhost._api.host import supervisor_of
from modhost.chaos import fault_worker_inside
from support.installing import eventually, install, run, tagger, zipped

pytestmark = pytest.mark.anyio

COMMAND = 'await api.command.register({"name": "hello", "description": "Greets"})'
NOUN = b"""
    @on("engine.create")
    async def create(api, e, next):
        return {**await next(e), "greeter": {"hello": lambda e: "hello"}}
"""
POLICY = """
    def register(on):
        @on("plugin.register")
        async def judge(api, e, next):
            return {"refuse": "closed"}
"""


async def test_a_version_of_a_new_name_takes_over_what_the_old_one_added(tenant, session):
    for tag, filename in ("1", "a.py"), ("2", "a_v2.py"):
        source = tagger(tag, COMMAND, "await api.greeter.hello({})") + NOUN
        await install(tenant, "a", source, filename=filename)
        assert await run(session) == tag


async def test_an_idle_session_takes_several_changes_at_once(host, tenant, session):
    await install(tenant, "a", tagger("a"))
    await install(tenant, "b", tagger("b", COMMAND))
    assert await run(session) == "ab"
    newer = [host.session(tenant.name) for _ in range(16)]  # Only these catch up at once.
    await install(tenant, "b", tagger("B"))
    await install(tenant, "a", tagger("A", COMMAND))
    assert await run(session) == "AB"
    for each in newer:
        await each.aclose()


async def test_a_removed_policy_judges_nothing(host, tenant, session):
    await install(tenant, "policy", POLICY, tier="prepend")
    assert await run(session) == ""
    newer = [host.session(tenant.name) for _ in range(16)]
    await tenant.remove("policy")
    await install(tenant, "a", tagger("a"))
    assert await run(session) == "a"
    for each in newer:
        await each.aclose()


async def test_options_that_overran_in_a_trial_do_not_count_against_the_active_ones():
    async with Host(store="sqlite://", limits=Limits(hook_ms=200)) as host:
        acme = host.tenant("acme")
        await install(acme, "a", tagger("a", 'while options.get("spin"): pass'))
        for _ in range(3):
            with pytest.raises(LoadError):
                await acme.configure("a", options={"spin": True})
        assert await run(host.session("acme")) == "a"


async def test_a_host_cut_off_from_the_store_refuses_until_it_is_back(
    postgres_server, postgres_url
):
    async with Host(store=postgres_url) as host:
        await install(host.tenant("acme"), "a", tagger("a"))
        sessions = [host.session("acme"), host.session("plain")]
        assert [await run(session) for session in sessions] == ["a", ""]

        async def refuse():
            return all([isinstance(await run(session), dict) for session in sessions])

        async def serve():
            return [await run(session) for session in sessions] == ["a", "", ""]

        await anyio.to_thread.run_sync(postgres_server.stop)
        try:
            await eventually(refuse)
            sessions.append(host.session("new"))
            assert await refuse()
        finally:
            await anyio.to_thread.run_sync(postgres_server.start)
        await eventually(serve)


async def test_a_shadow_cannot_fill_the_store_queue_of_the_active_version(tenant, session):
    await tenant.set_limits(store_queue_bytes=20_000)
    await install(tenant, "g", tagger("g", body='await api.store.set("n", "x" * 2_000)'))
    flood = (
        # The lines after the first need the indentation of `tagger`'s hook.
        "async def flood():\n                    "
        "import asyncio\n                    "
        'calls = [api.store.set(str(n), "x" * 1_000) for n in range(100)]\n                    '
        "await asyncio.gather(*calls, return_exceptions=True)\n                "
        "api.clock.every(10, flood)"
    )
    await install(tenant, "g", tagger("g", flood), shadow=True)
    answers = [await run(session)]

    async def has_begun():
        return "g@shadow" in (await tenant.export())["store"]

    await eventually(has_begun)
    answers += [await run(session) for _ in range(200)]
    assert answers == ["g"] * 201
    await tenant.shadow("g", None)
    assert list((await tenant.export())["store"]) == ["g"]


async def test_a_method_of_the_hosts_own_mod_is_an_outside_effect():
    sent = []

    def mailer(on):
        @on("engine.create")
        async def create(api, e, next):
            return {**await next(e), "mail": {"send": lambda e: sent.append(e)}}

    async with Host(store="sqlite://", mods=[mailer]) as host:
        source, grants = tagger("a", "await api.mail.send({})"), Grants(calls=["mail.send"])
        mod = await install(host.tenant("acme"), "a", source, grants=grants)
        assert (sent, mod.warnings) == ([], ("the trial did not make its call of $.mail.send",))
        assert (await run(host.session("acme")), sent) == ("a", [{}])


async def test_a_removed_mod_may_only_finish_the_dispatch_that_it_is_in(host, tenant, session):
    source = """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                async def later():
                    await api.shop.wait({})
                    try:
                        await api.shop.charge({"by": "timer"})
                    finally:
                        print("tried")

                api.clock.after(1, later)
                return await next(e)

            @on("tool.call")
            async def hook(api, e, next):
                result = await next(e)
                await api.shop.charge({"by": "hook"})
                return result
    """
    waiting, removed, charges = anyio.Event(), anyio.Event(), []

    async def wait(caller, e):
        waiting.set()
        await removed.wait()

    async def has_tried():
        return any("tried" in each.text for each in await tenant.records())

    async def tool(arguments):
        await waiting.wait()
        await tenant.remove("a")
        removed.set()
        await eventually(has_tried)

    host.provide("shop.wait", wait)
    host.provide("shop.charge", lambda caller, e: charges.append(e["by"]))
    await install(tenant, "a", source, grants=Grants(calls=["shop.wait", "shop.charge"]))
    await session.call_tool("Bash", {}, tool)
    assert charges == ["hook"]


async def test_a_guard_of_other_mods_calls_is_there_before_they_start(host, tenant):
    start = 'await api.tool.call({"tool": "Bash", "command": "rm"})'
    source = tagger("a", start).replace(b'{"tool": "Bash"})', b'{"tool": "Read"})')
    await install(tenant, "a", source, grants=Grants(tools=["Bash"]))
    await install(tenant, "base", b"def register(on): pass")
    guard = zipped("g", tagger("g"), dependencies=["base"])
    await install(tenant, "g", guard, grants=Grants(intercept=True))
    ran = []
    cores = {"tool.call": lambda e: ran.append(e["command"]) or {"result": ""}}
    async with host.session(tenant.name, cores=cores) as session:
        assert (ran, await run(session)) == ([], "g")


async def test_a_host_that_is_cut_off_could_miss_even_the_first_install(
    postgres_server, postgres_url
):
    async with Host(store=postgres_url) as host, Host(store=postgres_url, on_outage="serve") as lax:
        session = host.session("acme")

        async def refuses():
            return isinstance(await run(session), dict)

        assert not await refuses()
        await anyio.to_thread.run_sync(postgres_server.stop)
        try:
            await eventually(refuses)
            assert await run(lax.session("acme")) == ""
        finally:
            await anyio.to_thread.run_sync(postgres_server.start)


async def test_a_write_that_waits_for_a_locked_file_holds_up_no_other_tenant(tmp_path):
    async with Host(store=tmp_path / "store.db") as host, anyio.create_task_group() as group:
        await install(host.tenant("acme"), "a", tagger("a", body='await api.store.set("k", 1)'))
        await install(host.tenant("other"), "b", tagger("b"))
        writer, other = host.session("acme"), host.session("other")
        assert [await run(each) for each in (writer, other)] == ["a", "b"]
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            group.start_soon(run, writer)
            await anyio.sleep(2)  # By now a look for changes would be overdue.
            assert await run(other) == "b"


async def test_a_removal_or_a_plan_that_would_stop_a_mod_from_loading_is_refused(
    host, tenant, session
):
    await install(tenant, "a", tagger("a") + NOUN)
    start = "await api.greeter.hello({}); bytearray(8 << 20)"
    await install(tenant, "b", tagger("b", start), grants=Grants(calls=["greeter.hello"]))
    with pytest.raises(LoadError, match=r"without a, sessions would refuse: b: .*greeter"):
        await tenant.remove("a")
    with pytest.raises(LoadError, match=r"under these limits.*memory_bytes"):
        await tenant.set_limits(memory_bytes=4 << 20, tenant_memory_bytes=1 << 20)
    assert await tenant.limits() == host.limits
    assert [await run(each) for each in (session, host.session(tenant.name))] == ["ab", "ab"]


async def test_mods_that_no_longer_load_can_be_removed_one_by_one(host, tenant):
    start = 'assert await api.store.increment("starts") == 1'
    for id in "abc":
        await install(tenant, id, tagger(id, "pass" if id == "c" else start))
    assert await run(host.session(tenant.name)) == "abc"
    assert "failure" in await run(session := host.session(tenant.name))
    for id in "ab":
        await tenant.remove(id)
    assert await run(session) == "c"


async def test_a_trial_has_a_context_and_refuses_a_call_that_no_session_could_make(host, tenant):
    mod = tagger("a", '(await api.session.context())["user"]')
    with pytest.raises(LoadError, match="KeyError"):
        await install(tenant, "a", mod)
    await install(host.tenant(tenant.name, context={"user": "anyone"}), "a", mod)
    await tenant.remove("a")
    grants = Grants(http=["rules.test"], process=["true"])
    for start, cause in [
        ('await api.http.fetch("https://other.test")', "not a granted host"),
        ('await api.process.run(["false"])', "Grants"),
    ]:
        with pytest.raises(LoadError, match=cause):
            await install(tenant, "b", tagger("b", start), grants=grants)
    start = 'await api.http.fetch("https://rules.test")'
    assert (await install(tenant, "b", tagger("b", start), grants=grants)).warnings


async def test_uploads_that_kill_the_worker_stop_uploads_and_not_the_active_version():
    async with Host(store="sqlite://") as host:
        await install(acme := host.tenant("acme"), "a", tagger("a"))

        async def upload(cause):
            with pytest.raises(LoadError, match=cause):
                await install(acme, "a", tagger("a", "while True: pass"))

        async def starting():
            for trial in supervisor_of(host).sessions:
                for number, instance in trial.parts.instances.items():
                    if instance.registered:
                        return SimpleNamespace(_session=trial, environment=number, name="a")
            return None

        for _ in range(3):
            async with anyio.create_task_group() as group:
                group.start_soon(upload, "worker")
                await fault_worker_inside(await eventually(starting))
        await upload("three times")
        assert await run(host.session("acme")) == "a"


async def test_a_host_whose_loop_stood_still_first_looks_for_changes(tmp_path):
    def install_elsewhere():
        with blocking.Host(store=tmp_path / "store.db") as other:
            guard = b'def register(on): on("tool.call", lambda api, e, next: {"deny": "No."})'
            other.tenant("acme").install(guard, filename="guard.py", id="guard")
        time.sleep(2)

    async with Host(store=tmp_path / "store.db") as host, host.session("acme") as session:
        assert await session.call_tool("Bash", {}, lambda _: "ran") == {"result": "ran"}
        with ThreadPoolExecutor() as thread:
            thread.submit(install_elsewhere).result()
        assert await session.call_tool("Bash", {}, lambda _: "ran") == {"deny": "No."}


KEEPS_RESULTS = b"""def register(on):
    @on("tool.call")
    async def keep(api, e, next):
        result = await next(e)
        await api.store.set(result["result"], await api.store.increment("calls"))
        return result
"""


@pytest.mark.parametrize(
    ("erase", "left"),
    [(True, {"calls": 1, "new": 1}), (False, {"calls": 3, "early": 1, "new": 2, "late": 3})],
)
async def test_erasing_a_removed_mod_covers_what_a_call_under_way_writes(url, erase, left):
    async with Host(store=url) as one, Host(store=url) as other:
        tenant = one.tenant(name := f"removed-{erase}")
        await other.tenant(name).install(KEEPS_RESULTS, filename="keep.py", id="keep")

        async def replace_the_mod(arguments):
            await tenant.remove("keep", erase=erase)
            await tenant.install(KEEPS_RESULTS, filename="keep.py", id="keep")
            async with one.session(name) as later:
                await later.call_tool("Read", {}, lambda arguments: "new")
            return "late"

        async with other.session(name) as session:
            await session.call_tool("Read", {}, lambda arguments: "early")
            assert await session.call_tool("Read", {}, replace_the_mod) == {"result": "late"}
        assert await one.export_store(name) == {"keep": left}
