import json
from pathlib import Path

import pytest

from modhost import Grants, Limits, LoadError
from support.probes import probing_host

pytestmark = pytest.mark.anyio

MODS = Path(__file__).parents[2] / "mods"
CALL = {"tool": "Bash", "command": "echo hunter2"}


async def ran(e):
    return {"result": "ok"}


async def entries(host, session):
    stored = (await host.export_store(session.tenant))["audit-log"]
    found = (value for key, value in stored.items() if key.rpartition("/")[2].isdigit())
    return sorted(found, key=lambda entry: entry["number"])


async def test_admission_goes_by_what_a_mod_calls(session, probe):
    await session.load(MODS / "admission-policy", tier="prepend")
    grants = Grants.everything()
    with pytest.raises(LoadError, match=r"refused by admission-policy: it calls \$\.process\.run"):
        await probe(session, "process.run", grants=grants)
    with pytest.raises(LoadError, match=r"what \$\.fs\.read reads through \$\.http\.fetch"):
        await probe(session, "fs.read", "http.fetch", grants=grants, js=True)
    await probe(session, "http.fetch", grants=grants)
    await probe(session, "process.run", name="managed-one", tier="append", grants=grants)
    assert [mod.name for mod in session.mods] == ["admission-policy", "probe", "managed-one"]


async def test_admission_sees_through_globs(session, mod):
    options = {"denied_events": ["prompt.submit"]}
    await session.load(MODS / "admission-policy", tier="prepend", options=options)
    hook = "on({!r}, lambda api, e, next: next(e))".format
    for pattern in ("prompt.submit", "prompt.*", "*", "!tool.call"):
        with pytest.raises(LoadError, match="it hooks"):
            await mod(session, "hooker", hook(pattern))
    for number, pattern in enumerate(("tool.*", "!prompt.*", "!prompt.submit")):
        assert (await mod(session, f"fine{number}", hook(pattern))).status == "loaded"


async def test_the_audit_log_says_who_did_what_and_no_more(host, session, probe, tmp_path):
    await session.load(MODS / "audit-log", tier="prepend")
    hooks = 'on("tool.call", {"tool": "Rm"}, lambda api, e, next: {"deny": "no"})'
    steps = {"spawn": "drain(api.process.spawn(argv=a))"}
    grants = Grants(fs_write=[tmp_path], process=["echo"])
    other = await probe(session, "fs.write", steps=steps, hooks=hooks, grants=grants)
    assert await session.dispatch("tool.call", CALL, ran) == {"result": "ok"}
    await session.dispatch("tool.call", {"tool": "Rm"}, ran)
    await other.code("fs.write", "../outside", "hunter2")
    assert (await other("spawn", "echo", "hunter2"))[0][0]["text"] == "hunter2\n"
    log = await entries(host, session)
    assert [(e["event"], e["by"], e.get("subject"), e["outcome"]) for e in log] == [
        ("plugin.register", "engine", "probe", "done"),
        ("tool.call", "engine", "Bash", "done"),
        ("tool.call", "engine", "Rm", "refused"),
        ("fs.write", "probe", None, "failed"),
        ("process.spawn", "probe", None, "done"),
    ]
    assert "hunter2" not in json.dumps(log)


async def numbers_by_session(host, tenant):
    found = {}
    for key, entry in (await host.export_store(tenant))["audit-log"].items():
        if isinstance(entry, dict):
            found.setdefault(key.partition("/")[0], set()).add(entry["number"])
    return found


async def audited(host, id, calls, **options):
    session = host.session("acme", id=id)
    await session.load(MODS / "audit-log", tier="prepend", options=options)
    for _ in range(calls):
        assert await session.dispatch("tool.call", CALL, ran) == {"result": "ok"}
    return session


async def test_the_audit_log_is_bounded_and_goes_on_after_a_reload(host, open_session):
    session = open_session(id="first")
    options = {"entries": 2, "contents": True}
    audit = await session.load(MODS / "audit-log", tier="prepend", options=options)
    for _ in range(3):
        await session.dispatch("tool.call", CALL, ran)
        await audit.reload()
    assert await numbers_by_session(host, session.tenant) == {"first": {1, 2}}
    assert "hunter2" in (await entries(host, session))[0]["content"]


async def test_a_full_audit_log_drops_only_conversations_that_have_ended():
    async with probing_host(limits=Limits(store_bytes=16_000)) as host:
        for number in range(40):
            session = await audited(host, f"s{number}", calls=3)
            if number >= 12:
                await session.aclose()
        kept = await numbers_by_session(host, "acme")
    assert all(kept[f"s{number}"] == {0, 1, 2} for number in (*range(12), 39))
    assert "s12" not in kept


async def test_busy_conversations_leave_room_in_the_audit_log_for_later_ones():
    async with probing_host(limits=Limits(store_bytes=12_000)) as host:
        sessions = [await audited(host, f"s{number}", calls=25, shared=20) for number in range(5)]
        await sessions[0].aclose()
        await audited(host, "last", calls=10, shared=20)
        kept = await numbers_by_session(host, "acme")
    assert [len(kept[id]) for id in ("s0", "s1", "s4", "last")] == [24, 4, 4, 10]
    assert kept["s4"] == {21, 22, 23, 24}


async def test_what_cannot_be_recorded_does_not_happen():
    runs = []
    async with probing_host(limits=Limits(store_bytes=50)) as host, host.session("a") as session:
        await session.load(MODS / "audit-log", tier="prepend")
        result = await session.dispatch("tool.call", CALL, runs.append)
    assert (result["failure"]["mod"], runs) == ("audit-log", [])
