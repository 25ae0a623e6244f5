"""A chaos run passes, and fails when the host is made to break a promise."""

import json
import os
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from modhost import Host, Session, chaos
from modhost._cli import main
from modhost._lifecycle.blame import SupervisedWorker
from modhost._store import Store
from modhost.chaos import _run, _traffic
from modhost.chaos._excesses import EXCESSES, Glutton
from support.faults import hook, tamper

pytestmark = pytest.mark.anyio


def only(monkeypatch, *faults):
    monkeypatch.setattr(_run, "deal", lambda dice: iter(faults))


async def broken_by(monkeypatch, observer, *faults):
    only(monkeypatch, *faults)
    return {violation.invariant for violation in (await chaos.run([observer])).violations}


async def test_every_kind_of_fault_breaks_no_invariant_and_spares_the_users_store():
    report = await chaos.run(faults=44, seed=1, hook_ms=250)
    assert report.violations == []
    assert report.wakings > 0
    rows = {row["fault"]: row["blame"] for row in report.summary()["rows"]}
    assert len(rows) == sum(map(len, chaos.MISBEHAVIOURS.values())) + len(EXCESSES) + 4
    assert rows["worker SIGKILL"] == rows["worker SIGSTOP"] == ["nobody: a strike"]
    assert rows["worker SIGSEGV"] == rows["wasm trap"] == ["the mod: unloaded"]
    assert list(Path(os.environ["MODHOST_HOME"]).iterdir()) == []


async def test_no_kind_size_or_number_of_calls_harms_another_tenant(monkeypatch, observer):
    only(monkeypatch, *[("excess", kind) for kind in EXCESSES])
    assert (await chaos.run([observer], seed=2, hook_ms=2_000)).violations == []


async def test_it_fails_if_an_excess_costs_a_strike(monkeypatch, observer):
    async def kill(self, *excess):
        await chaos.kill_worker(self._host)

    monkeypatch.setattr(Glutton, "indulge", kill)
    assert "a culprit was not blamed" in await broken_by(monkeypatch, observer, ("excess", "state"))


@pytest.mark.parametrize("fault", [("wasm", "trap"), ("worker", "SIGKILL")])
async def test_it_fails_if_guards_fail_open(monkeypatch, observer, fault):
    monkeypatch.setattr(_run, "Host", partial(Host, on_failure="skip"))
    assert "a guarded call reached core" in await broken_by(monkeypatch, observer, fault)


async def test_it_fails_if_the_wrong_mod_is_blamed(monkeypatch, observer):
    blame = SupervisedWorker.on_death

    def blame_the_first(self, inside, what):
        return blame(self, self.worker.process.environments.get(1), what)

    monkeypatch.setattr(SupervisedWorker, "on_death", blame_the_first)
    broken = await broken_by(monkeypatch, observer, ("worker", "SIGSEGV"))
    assert broken == {"an innocent mod was blamed", "a culprit was not blamed"}


async def test_it_fails_if_a_write_is_lost(monkeypatch, observer):
    space = Store.space

    def elsewhere(self, tenant, *rest, **named):
        return space(self, "lost", *rest, **named)

    monkeypatch.setattr(Store, "space", elsewhere)
    assert await broken_by(monkeypatch, observer, ("wasm", "trap")) == {"a stored write was lost"}


async def test_it_fails_if_parking_loses_a_variable(monkeypatch, observer):
    forget = """
        from modhost_worker.wasm.snapshots import Snapshot
        Snapshot.park = lambda self, sandbox: (yield from ()) or ()
    """
    tamper(monkeypatch, forget)
    monkeypatch.setattr(_traffic, "_RESTS_PER_CALL", 1)
    broken = await broken_by(monkeypatch, observer, *[("python", "loop")] * 2)
    assert "a mod lost its variables" in broken


async def test_it_fails_if_a_dispatch_never_settles(monkeypatch, observer):
    monkeypatch.setattr("modhost._dispatch.segment_link.SegmentLink.lose", lambda self: None)
    monkeypatch.setattr(_run, "PATIENCE_SECONDS", 0)
    broken = await broken_by(monkeypatch, observer, ("worker", "SIGKILL"))
    assert "a dispatch never settled" in broken


async def test_it_fails_if_core_runs_twice(monkeypatch, observer):
    dispatch = Session.dispatch

    async def retrying(self, event, e, core):
        result = await dispatch(self, event, e, core)
        return await dispatch(self, event, e, core) if e.get("serial", 0) > 4 else result

    monkeypatch.setattr(Session, "dispatch", retrying)
    broken = await broken_by(monkeypatch, observer, *[("wasm", "trap")] * 3)
    assert broken == {"core ran twice"}


@pytest.mark.usefixtures("logging_restored")
def test_the_command_reports_on_the_users_mod_and_its_seed_fixes_the_faults(write):
    retry = write("retry.py", hook("await next(e)\nreturn await next(e)"))
    arguments = ["chaos", str(retry), "--faults", "2", "--seed", "4", "--hook-ms", "200"]
    done = CliRunner().invoke(main, [*arguments, "--json"])
    report = json.loads(done.stdout.splitlines()[-1])
    assert (done.exit_code, report["ok"], report["faults"], report["mods"]) == (
        0,
        True,
        2,
        ["retry"],
    )
    table = CliRunner().invoke(main, arguments).stdout
    assert all(row["fault"] in table for row in report["rows"])
    assert table.endswith("No invariant broke.\n")


@pytest.mark.usefixtures("logging_restored")
def test_the_command_exits_with_1_on_a_broken_invariant_or_a_bad_mod(monkeypatch, observer, write):
    monkeypatch.setattr(_run, "Host", partial(Host, on_failure="skip"))
    only(monkeypatch, ("wasm", "trap"))
    done = CliRunner().invoke(main, ["chaos", str(observer)])
    assert (done.exit_code, "a guarded call reached core" in done.stdout) == (1, True)
    done = CliRunner().invoke(main, ["chaos", str(write("bad.py", "def register(on)"))])
    assert (done.exit_code, "bad.py" in done.stderr) == (1, True)
