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
    return sorted(stored.values(), key=lambda entry: entry["number"])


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


async def test_the_audit_log_is_bounded_and_goes_on_after_a_reload(host, open_session):
    options = {"entries": 2, "sessions": 2, "contents": True}
    for id in ("first", "second", "third"):
        session = open_session(id=id)
        audit = await session.load(MODS / "audit-log", tier="prepend", options=options)
        for _ in range(3):
            await session.dispatch("tool.call", CALL, ran)
            await audit.reload()
    stored = (await host.export_store(session.tenant))["audit-log"]
    numbers = {key: entry["number"] for key, entry in stored.items()}
    assert numbers == {"second/0": 2, "second/1": 1, "third/0": 2, "third/1": 1}
    assert "hunter2" in stored["third/0"]["content"]


async def test_what_cannot_be_recorded_does_not_happen():
    runs = []
    async with probing_host(limits=Limits(store_bytes=50)) as host, host.session("a") as session:
        await session.load(MODS / "audit-log", tier="prepend")
        result = await session.dispatch("tool.call", CALL, runs.append)
    assert (result["failure"]["mod"], runs) == ("audit-log", [])
