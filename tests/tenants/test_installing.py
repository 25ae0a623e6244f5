"""Versions, order, admission, options and what the store keeps of them."""

import base64
import json
import subprocess
from pathlib import Path

import anyio
import pytest

from modhost import Grants, Host, LoadError, blocking
from support.installing import install, run, tagger, zipped

pytestmark = pytest.mark.anyio

SAMPLES = Path(__file__).parents[2] / "mods"
KEY = {"type": "string", "title": "Key", "description": "The shop's key", "sensitive": True}
KEYED = zipped(
    "keyed", tagger("k", body='return {"result": options["key"]}'), userConfig={"key": KEY}
)


def listed(mods):
    return [(mod.id, mod.version, mod.shadow) for mod in mods]


async def test_a_version_keeps_its_ids_place_and_store_and_can_be_rolled_back(tenant, session):
    count = 'await api.store.increment("calls")'
    await install(tenant, "a", tagger("a1", body=count), options={"suffix": "!"})
    await install(tenant, "b", tagger("b"))
    assert await run(session) == "a1!b"
    two = await install(tenant, "a", tagger("a2", body=count), filename="renamed.py")
    assert (two.version, two.name, await run(session)) == (2, "renamed", "a2!b")
    await tenant.configure("a", options={"suffix": "?"})
    await tenant.order(["b", "a"])
    assert await run(session) == "ba2?"
    await tenant.activate("a", 1)
    assert await run(session) == "ba1!"
    assert listed(await tenant.mods()) == [("b", 1, False), ("a", 1, False)]
    assert [(mod.id, mod.version) for mod in session.mods] == [("b", 1), ("a", 1)]
    await tenant.remove("a")
    assert (await run(session), await tenant.versions("a")) == ("b", [])
    assert (await tenant.export())["store"] == {"a": {"calls": 4}}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"def register(on:", "guard.py:1"),
        (tagger("x", start='await api.store.set("n", 2); raise ValueError("bad")'), "bad"),
        (tagger("x", body='await api.http.fetch("https://a.test")'), "Grants"),
        (zipped("other", tagger("x")), "another plugin of that name"),
        (zipped("guard", tagger("x"), dependencies=["absent"]), "depends on 'absent'"),
        (b"PK and no more", "guard.zip"),
    ],
    ids=["syntax", "start", "grant", "name", "dependency", "zip"],
)
async def test_what_does_not_load_changes_nothing(tenant, session, source, cause):
    await install(tenant, "guard", tagger("g", body='await api.store.set("n", 1)'))
    await install(tenant, "other", tagger("o"))
    assert await run(session) == "go"
    before = await tenant.export()
    with pytest.raises(LoadError, match=cause):
        await install(tenant, "guard", source)
    after = await tenant.export()
    assert [after[part] for part in ("mods", "store")] == [
        before[part] for part in ("mods", "store")
    ]
    assert await run(session) == "go"


async def test_a_trial_touches_nothing_and_says_what_it_left_out(host, tenant):
    charges = []
    host.provide("shop.charge", lambda caller, e: charges.append(caller.session))
    start = 'await api.store.increment("starts"); await api.shop.charge({})'
    mod = await install(tenant, "a", tagger("a", start), grants=Grants(calls=["shop.charge"]))
    assert mod.warnings == ("the trial did not make its call of $.shop.charge",)
    assert (charges, await host.export_store(tenant.name)) == ([], {})
    async with host.session(tenant.name) as session:
        assert charges == [session.id]


async def test_the_hosts_mods_come_first_and_judge_each_install():
    def stamp(on):
        @on("tool.call")
        async def add(api, e, next):
            return {"result": "host" + (await next(e))["result"]}

    policy = {"source": SAMPLES / "admission-policy", "options": {"denied_calls": ["store.keys"]}}
    async with Host(store="sqlite://", mods=[policy, stamp]) as host:
        acme = host.tenant("acme")
        with pytest.raises(LoadError, match="refused by admission-policy"):
            await install(acme, "a", tagger("a", body="await api.store.keys()"))
        with pytest.raises(LoadError, match="and so its store"):
            await install(acme, "admission-policy", tagger("a"), filename="thief.py")
        await install(acme, "a", tagger("a"))
        assert [await run(host.session(name)) for name in ("acme", "other")] == ["hosta", "host"]


async def test_a_dependency_loads_first_and_cannot_be_removed(host, tenant):
    await install(tenant, "base", tagger("b"))
    await install(tenant, "user", zipped("user", tagger("u"), dependencies=["base"]))
    await tenant.order(["user", "base"])
    async with host.session(tenant.name) as session:
        assert await run(session) == "ub"
    with pytest.raises(LoadError, match="user depends on base"):
        await tenant.remove("base")


async def test_installs_at_once_all_count(tenant):
    async with anyio.create_task_group() as group:
        for n in range(6):
            group.start_soon(install, tenant, f"m{n % 2}", tagger(str(n)))
    assert listed(await tenant.mods()) in ([(f"m{n}", 3, False) for n in x] for x in ("01", "10"))


async def test_versions_mods_and_bytes_are_bounded(tenant):
    size = len(tagger("0"))
    await tenant.set_limits(kept_versions=3, installed_mods=2, installed_bytes=3 * size + 10)
    for n in range(5):
        await install(tenant, "a", tagger(str(n)))
    await tenant.activate("a", 3)
    await install(tenant, "b", tagger("b"))
    assert [mod.version for mod in await tenant.versions("a")] == [3, 5]
    assert len((await tenant.export())["files"]) == 3
    with pytest.raises(LoadError, match="installed_mods"):
        await install(tenant, "c", tagger("c"))
    with pytest.raises(LoadError, match="installed_bytes"):
        await install(tenant, "b", tagger("b") + b"#" * 2 * size)
    with pytest.raises(LoadError, match="it has 3, 5"):
        await tenant.activate("a", 1)


async def test_a_plugin_is_picked_from_a_marketplace(tenant, session, write, write_mod, tmp_path):
    write_mod("guard.py", tagger("m").decode(), files={".env": "TOKEN=hunter2"})
    sources = {"guard": "./guard", "out": "../", "far": {"source": "github", "repo": "a/b"}}
    plugins = [{"name": name, "source": source} for name, source in sources.items()]
    write(".claude-plugin/marketplace.json", "\ufeff" + json.dumps({"plugins": plugins}))
    for plugin, cause in [("gaurd", "mean 'guard'"), ("out", "inside"), ("far", "elsewhere")]:
        with pytest.raises(LoadError, match=cause) as refusal:
            await tenant.install(tmp_path, plugin=plugin, id="g")
        assert str(tmp_path) not in str(refusal.value)
    await tenant.install(tmp_path, plugin="guard", id="g")
    assert await run(session) == "m"
    [file] = (await tenant.export())["files"].values()
    assert b".env" not in base64.b64decode(file)


async def test_inspect_gives_the_schema_of_an_uploads_options(host):
    scan = await host.inspect(KEYED, filename="keyed.zip")
    assert scan.options == {"key": KEY | {"required": False, "multiple": False}}


async def test_sensitive_options_are_encrypted_or_refused(tmp_path):
    store, old, new = tmp_path / "store.db", "o" * 32, "n" * 32
    async with Host(store=store) as host:
        with pytest.raises(LoadError, match="secret_key"):
            await install(host.tenant("acme"), "k", KEYED, options={"key": "hunter2"})
    async with Host(store=store, secret_key=old) as host:
        acme = host.tenant("acme")
        mod = await install(acme, "k", KEYED, options={"key": "hunter2", "suffix": "s"})
        assert (mod.options, mod.sensitive) == ({"suffix": "s"}, ("key",))
        assert "hunter2" not in json.dumps(await acme.export())
    assert b"hunter2" not in store.read_bytes()
    async with Host(store=store, secret_key=new) as host:
        assert "secret_key" in (await run(host.session("acme")))["failure"]["message"]
    async with Host(store=store, secret_key=[new, old]) as host:
        await host.tenant("acme").configure("k", options={})
    async with Host(store=store, secret_key=new) as host:
        assert await run(host.session("acme")) == "hunter2"


async def test_export_and_erasure_cover_everything(url, tmp_path):
    source = tagger("private-code", body='await api.store.set("k", "private-data"); print("said")')
    async with Host(store=url) as host:
        for name in ("leaver", "stayer"):
            await install(host.tenant(name), "g", source if name == "leaver" else tagger("s"))
            async with host.session(name) as session:
                await run(session, "rm")
        leaver = host.tenant("leaver")
        await leaver.set_limits(store_bytes=1_000)
        found = json.loads(json.dumps(await leaver.export()))
        assert base64.b64decode(found["files"][found["mods"][0]["file"]]) == source
        assert (found["store"], found["limits"]) == (
            {"g": {"k": "private-data"}},
            {"store_bytes": 1_000},
        )
        assert found["usage"]["cpu_ms"] > 0
        assert [record["kind"] for record in found["records"]] == ["log", "decision"]
        await leaver.erase()
        found = await leaver.export()
        assert not any([*found.pop("usage").values(), *found.values()])
        assert [await run(host.session(name)) for name in ("leaver", "stayer")] == ["", "s"]
        # In another process, since closing a database's file drops this one's locks.
        files = subprocess.run(
            ["cat", "/dev/null", *tmp_path.iterdir()], capture_output=True
        ).stdout
        assert b"private-" not in files and b"leaver" not in files


def test_the_blocking_api():
    records = []
    with blocking.Host(store="sqlite://", on_record=records.append) as host:
        acme = host.tenant("acme")
        assert acme.install(tagger("a"), filename="a.py", id="a").version == 1
        with host.session("acme") as session:
            assert session.call_tool("Bash", {"command": "rm"}, str) == {"deny": "no"}
        assert listed(acme.mods()) == [("a", 1, False)]
    assert "refused" in [record.action for record in records]


async def test_options_are_bounded(tenant):
    with pytest.raises(LoadError, match="options cannot be kept"):
        await install(tenant, "a", tagger("a"), options={"list": "x" * 300_000})
    for _ in range(6):
        await install(tenant, "a", tagger("a"), options={"list": "x" * 250_000})
    assert [mod.version for mod in await tenant.versions("a")] == [3, 4, 5, 6]


async def test_a_guard_that_nothing_would_ask_is_pointed_out(tenant):
    mod = await install(
        tenant, "a", tagger("a").replace(b'"tool.call", {"tool": "Bash"}', b'"agent.spawn"')
    )
    assert ["agent.spawn" in warning for warning in mod.warnings] == [True]


async def test_a_guard_that_only_the_mcp_adapters_ask_gets_no_warning(tenant):
    source = tagger("a").replace(b'"tool.call", {"tool": "Bash"}', b'"mcp.readResource"')
    assert (await install(tenant, "a", source)).warnings == ()


async def test_the_listed_mods_can_be_ordered_after_a_lone_shadow_has_ended(tenant, session):
    await install(tenant, "tried", tagger("t"), shadow=True)
    await tenant.shadow("tried", None)
    for id in "ab":
        await install(tenant, id, tagger(id))
    await tenant.order(mod.id for mod in reversed(await tenant.mods()))
    assert await run(session) == "ba"


@pytest.mark.parametrize(
    "wrong", [{"options": [1]}, {"grants": {}}, {"filename": Path("a.py")}, {"sample": "0.5"}]
)
async def test_an_argument_of_the_wrong_type_is_named(tenant, wrong):
    with pytest.raises((TypeError, ValueError), match=f"^{min(wrong)} "):
        await install(tenant, "a", tagger("a"), **wrong)
