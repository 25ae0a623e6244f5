"""The harness runs and checks its answers. No test here looks at how long anything took."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from modhost._cli.timing import Summary, duration

ROOT = Path(__file__).parents[2]
GUARD = """
    def register(on):
        @on("tool.call")
        async def guard(api, e, next):
            await api.store.set("last", e["command"])
            return {"deny": "no"} if e["command"] == "rm" else await next(e)
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def bench(*arguments):
    main = "from modhost._cli import main; main()"
    return python("-c", main, "bench", "--seconds", "0.02", *arguments)


def report(out, name, *arguments):
    done = python("-m", *arguments, "--quick", "--out", out)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (out / f"{name}.md").read_text(encoding="utf-8") == done.stdout
    return json.loads((out / f"{name}.json").read_text())


def test_a_summary_takes_the_median_and_the_nearest_rank():
    assert Summary.of(range(200, 0, -1)) == Summary(median=100.5, p99=198, samples=200)
    assert Summary.of([3, 1, 2]) == Summary(median=2, p99=3, samples=3)
    assert [*map(duration, (0.0009996, 0.0000512, 2.5))] == ["1 ms", "51.2 µs", "2.5 s"]


def test_without_its_rivals_a_row_is_measured_but_not_judged(tmp_path):
    keys = ["one", "store", "other-tool", "throughput"]
    found = report(tmp_path, "peers", "benchmarks", "--peers", "", "--only", ",".join(keys))
    assert list(found["rows"]) == keys
    assert "extism" in found["absent"]
    for row in found["rows"].values():
        assert row["figures"]["modhost"]["samples"] > 0
        assert (row["ratio"], row["met"], row["error"]) == (None, None, None)


def test_a_wrong_answer_fails_the_run():
    script = """
from benchmarks import work
async def lazy(e): return {"result": "ok"}
work.core = lazy
from benchmarks.__main__ import main
main(["--quick", "--peers", "", "--only", "one"])
"""
    done = python("-c", script)
    assert done.returncode == 1
    assert "one FAILED: WrongAnswer" in done.stdout


def test_the_other_commands_write_their_reports(tmp_path):
    recovery = report(tmp_path, "isolation", "benchmarks.isolation", "--only", "recovery")
    assert recovery["recovery"]["samples"] == 2
    tenants = report(tmp_path, "tenants", "benchmarks.tenants", "--tenants=2", "--languages=python")
    assert [run["workers"] for run in tenants["runs"]] == [1, 2]
    sessions = report(tmp_path, "conversations", "benchmarks.conversations", "--only=seen,recovery")
    assert sessions["recovery"]["samples"] == 2
    installed = report(tmp_path, "installed", "benchmarks.installed", "--only", "shadow,count")
    assert installed["shadow"]["ratio"] > 0
    versions = report(tmp_path, "versions", "benchmarks.versions", "--only", "traced")
    assert versions["traced"]["times"] > 0
    wide = report(tmp_path, "wide", "benchmarks.wide", "--match", "passing python hooks")
    assert [point["size"] for point in wide["points"]] == [1, 25]
    proxied = report(tmp_path, "wide", "benchmarks.wide", "--match", "MCP server with")
    assert proxied["points"]
    assert all(point["median"] > 0 for point in proxied["points"])


@pytest.mark.parametrize(("command", "denied"), [("ls", 0), ("rm", 1)])
def test_bench_times_a_users_mod_and_leaves_their_store_alone(write, monkeypatch, command, denied):
    guard = write("guard.py", GUARD)
    monkeypatch.setenv("MODHOST_HOME", str(home := guard.with_name("home")))
    done = bench(guard, "--json", "--input", json.dumps({"tool": "Bash", "command": command}))
    found = json.loads(done.stdout)
    assert found["denied_share"] == denied
    assert [mod["name"] for mod in found["mods"] if mod["cpu_seconds"] > 0] == ["guard"]
    assert not home.exists()


def test_bench_says_which_hooks_miss_the_fast_path(write):
    hook = (
        'import asyncio\ndef register(on):\n    @on("tool.call")\n    async def h(api, e, next):\n'
    )
    bodies = {
        "passer": ["return await next(e)"],
        "sleeper": ["await asyncio.sleep(0)", "return await next(e)"],
        "caller": ['await api.store.get("k")', "return await next(e)"],
        "reader": ["r = await next(e)", 'return {"deny": "no"} if r.get("isError") else r'],
    }
    paths = [
        write(f"{name}.py", hook + "".join(f"        {line}\n" for line in body))
        for name, body in bodies.items()
    ]
    found = {
        mod["name"]: " ".join(mod["detours"])
        for mod in json.loads(bench(*paths, "--json").stdout)["mods"]
    }
    assert found["passer"] == ""
    assert "in a task" in found["sleeper"]
    assert found["caller"] == "it calls $"
    assert "entered twice" in found["reader"]


def test_bench_says_when_it_has_timed_a_failure(write):
    done = bench(write("guard.py", GUARD), "--input", '{"tool": "Read"}')
    assert done.returncode == 1
    assert "median" in done.stdout
    assert "guard failed" in done.stderr
