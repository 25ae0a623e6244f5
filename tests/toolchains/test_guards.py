"""One guard in Rust, in Go and in C with libc, each under the default limits."""

import functools
import json
import shutil
import subprocess
import sys

import anyio
import pytest

from modhost import Limits
from support.cc import WITH_LIBC, compile_c
from support.toolchains import GUARDS, Project, missing

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(600)]
each_language = pytest.mark.parametrize("lang", ["rust", "go", "c"])
each_sdk = pytest.mark.parametrize("lang", ["rust", "go"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`built(lang)` gives a copy of the scaffold as it was first built, and the guard."""

    @functools.cache
    def built(lang):
        folder = tmp_path_factory.mktemp(lang)
        if lang == "c":
            return None, compile_c(GUARDS / "guard.c", folder / "guard.wasm", WITH_LIBC)
        if lack := missing(lang):
            pytest.skip(f"it needs {lack}, which .ci/run installs")
        project = Project(lang, folder)
        scaffold = folder / "scaffold"
        shutil.copytree(project.folder, scaffold, ignore=shutil.ignore_patterns("target"))
        return scaffold, project.build_guard()

    return built


@pytest.fixture
async def mod(session, built, lang):
    return await session.load(built(lang)[1], options={"cap": 5})


@each_sdk
def test_the_scaffold_passes_its_tests(built, lang):
    command = [sys.executable, "-m", "pytest", built(lang)[0]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr


@each_language
async def test_it_refuses_and_logs(mod, call, output):
    assert await call("Bash", "ran", command="ls") == {"result": "ran"}
    assert await call("Bash", command="sudo é") == {"deny": "Run it without sudo."}
    assert [line for _, line in output()] == ["refused: sudo é"]


@each_language
async def test_it_reads_results_up_to_the_largest(mod, call):
    for lines in (1, 10_000, Limits().message_bytes // 102, 1):
        text = ("x" * 99 + "\n") * lines
        result = await call("Bash", text, command="cat notes")
        assert (result.get("context"), result.get("failure")) == ([f"{lines} lines"], None)
        assert result["result"] is text or result["result"] == text


@each_sdk
async def test_it_decodes_only_what_it_reads(mod, call):
    rows = [{"id": n - 99, "name": "x" * (n % 3)} for n in range(160_000)]
    source = {"from": ["users"], "hints": rows}
    assert await call("Query", {"rows": rows}, **source) == {"result": {"rows": rows}}
    refused = await call("Query", {"rows": [*rows, {"name": "root"}]}, **source)
    assert refused == {"deny": 'Not from "users".'}
    assert await call("Write", "written", rows=rows) == {"result": "written"}


@each_language
async def test_an_error_of_the_tool_reaches_its_caller(mod, session):
    async def core(e):
        raise FileNotFoundError("notes")

    with pytest.raises(FileNotFoundError):
        await session.dispatch("tool.call", {"tool": "Bash", "command": "cat notes"}, core=core)
    assert mod.status == "loaded"


@each_language
async def test_a_panic_keeps_its_message_and_its_place(mod, call, output, lang):
    result = await call("Bash", command="")
    assert "a command is needed" in result["failure"]["message"]
    place = {"rust": "src/lib.rs:", "go": "main.go:", "c": "guard.c"}[lang]
    assert any(place in line for _, line in output())
    assert mod.status == ("loaded" if lang == "go" else "crashed")


@each_sdk
async def test_calls_options_and_a_catch_handler(mod, call):
    paid = [await call("Refund", "paid", amount=amount) for amount in (2, 2.5, 1, "all")]
    assert paid == [
        {"result": "paid"},
        {"result": "paid"},
        {"deny": "Over the cap."},
        {"deny": "the amount is no number"},
    ]


@each_sdk
@pytest.mark.parametrize("tool", ["Read", "Write"])
async def test_a_rewrite_keeps_every_value(mod, call, tool):
    value = {
        "z": [None, True, -1, 200, -(2**53) + 1, 0.1, 1e300, "é\0😀", "", [], {}],
        "": {"a": 1},
        "widths": [-200, 70_000, -70_000, 2**40, "x" * 40, "x" * 300, [0] * 20, "y" * 70_000],
        "keys": dict.fromkeys("abcdefghijklmnopq", False),
    }
    e = (await call(tool, value=value))["result"]
    assert (e["value"], e["checked"]) == (value, True)


@each_sdk
async def test_runs_wait_side_by_side_and_can_be_given_up(mod, session, call):
    waiting, results, everyone = [], {}, anyio.Event()

    async def core(e):
        waiting.append(e)
        if len(waiting) == 200:
            everyone.set()
        lines = int(e["command"].split()[1])
        await (everyone.wait() if lines % 2 else anyio.sleep_forever())
        return {"result": "\n" * lines}

    async def cat(lines):
        e = {"tool": "Bash", "command": f"cat {lines}"}
        results[lines] = await session.dispatch("tool.call", e, core=core)

    async with anyio.create_task_group() as abandoned:
        async with anyio.create_task_group() as finished:
            for lines in range(200):
                (finished if lines % 2 else abandoned).start_soon(cat, lines)
        abandoned.cancel_scope.cancel()
    assert {lines: result["context"] for lines, result in results.items()} == {
        lines: [f"{lines} lines"] for lines in range(1, 200, 2)
    }
    assert await call("Bash", "ran", command="ls") == {"result": "ran"}


@pytest.mark.parametrize("lang", ["go"])
async def test_go_hooks_can_hold_a_lock_across_calls(session, built, lang):
    results = []

    async def refund():
        e = {"tool": "Refund", "amount": 1}
        results.append(await session.dispatch("tool.call", e, core=lambda e: {"result": "paid"}))

    await session.load(built(lang)[1], options={"cap": 5}, id="racing")
    async with anyio.create_task_group() as tasks:
        for _ in range(8):
            tasks.start_soon(refund)
    assert (results.count({"result": "paid"}), results.count({"deny": "Over the cap."})) == (5, 3)


@pytest.mark.parametrize("lang", ["go"])
async def test_go_types_mean_what_they_do_to_encoding_json(mod, call):
    order = {
        "count": 5.0,
        "due": "2030-01-02T03:04:05Z",
        "scan": "aGk=",
        "names": {"7": "é"},
        "more": [{"count": -1}, None],
        "extra": {'"a,': [1e300, 0.5, 1e18, 2**53 - 1, True, False, None, {}, [[]], ":]}"]},
        "Note": '<a\\">\n\0😀\\',
    }
    assert await call("Order", **order) == {"result": order, "context": ['{"7":"é"}']}


@pytest.mark.parametrize("lang", ["go"])
@pytest.mark.parametrize(
    ("order", "words"),
    [
        ({"count": 2**32 + 5}, "4294967301"),
        ({"note": "unread"}, "json tag"),
        ({"count": 500, "COUNT": 1}, "only in case"),
        ({"more": [{"count": 500, "Count": 1}]}, "only in case"),
    ],
)
async def test_go_never_decodes_another_value_than_the_tool_gets(mod, call, order, words):
    assert words in (await call("Order", **order))["failure"]["message"]


@pytest.mark.parametrize("lang", ["c"])
async def test_c_reads_any_number_as_an_integer(mod, call):
    for amount in 101, 500.0, 150.5, 1e300:
        assert await call("Refund", "paid", amount=amount) == {"deny": "Over the cap."}
    for amount in 100, 2.5, -1e300:
        assert await call("Refund", "paid", amount=amount) == {"result": "paid"}


async def test_go_is_held_to_its_manifest(session, built, call, tmp_path):
    manifest = shutil.copytree(built("go")[1], tmp_path / "mod") / ".claude-plugin/plugin.json"
    manifest.write_text(json.dumps({"name": "go", "modhost": {"events": ["tool.call"]}}))
    await session.load(tmp_path / "mod")
    assert "store.get" in (await call("Refund", amount=1))["deny"]
