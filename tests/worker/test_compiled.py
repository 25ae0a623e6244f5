import json
import re
import threading
from pathlib import Path

import msgspec
import pytest
import wasmtime
from hypothesis import given, settings
from hypothesis import strategies as st

from modhost_abi.limits import Limits
from modhost_abi.values import MAX_INTEGER, NOTHING, encode
from modhost_abi.wire.guest import PASSED
from modhost_abi.wire.kinds import ABORT, HANDLE, LOAD, REJECT, RESOLVE, RUN, START
from modhost_abi.wire.scan import Source
from modhost_worker.compiled.preparer import prepare
from modhost_worker.compiled.runtime import CompiledRuntime
from modhost_worker.wasm.engine import new_engine
from modhost_worker.wasm.patches import Patcher
from modhost_worker.wasm.sandbox import Trapped
from modhost_worker.wasm.snapshots import Snapshot
from support.cc import ABI, compile_c

LIMITS = Limits()
PROGRAM = encode({"name": "mod", "root": "/", "files": {}, "options": {"level": 3}})
MEMORY = '(memory (export "memory") 200)'
RESERVE = '(func (export "modhost_reserve") (param i32) (result i32) {})'
STEP = '(func (export "modhost_step") (param i32) (result i64) {})'


def wat(extra="", declare=None, memory=MEMORY, reserve="i32.const 8", step="i64.const 0"):
    section = json.dumps(json.dumps({"abi": 1, **(declare or {})}))
    functions = RESERVE.format(reserve) + (STEP.format(step) if step else "")
    return bytes(
        wasmtime.wat2wasm(f'(module {extra} {memory} {functions} (@custom "modhost" {section}))')
    )


def finish(slices):
    try:
        while True:
            next(slices)
    except StopIteration as end:
        return end.value


def scan(engine, wasm, limits=LIMITS):
    return prepare(engine, Source("wasm", "mod.wasm", {"mod.wasm": wasm}), limits)


class Mod:
    def __init__(self, engine, wasm, limits=LIMITS):
        prepared = scan(engine, wasm, limits)
        assert prepared.scan.problems == []
        self.scan = prepared.scan
        code = finish(CompiledRuntime(engine, limits).load(bytearray(prepared.binary)))
        self.sandbox = code.sandbox()
        finish(Snapshot(Patcher(engine), code).fill(self.sandbox))

    def send(self, kind, run, *fields):
        reply = self.sandbox.begin((kind, run, 0, 0, *fields))
        if reply == PASSED:
            return reply
        self.sandbox.dialect.messages(reply)
        return msgspec.msgpack.decode(reply)

    def load(self):
        self.loaded = self.send(LOAD, 1, PROGRAM)
        return self

    def start(self, e, run=2, hook=0, mode=RUN, context=None):
        return self.send(START, run, hook, mode, encode(context or {}), encode(e))


@pytest.fixture(scope="module")
def engine():
    return new_engine()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return lambda source: compile_c(source, tmp_path_factory.mktemp("c") / "mod.wasm").read_bytes()


@pytest.fixture(scope="module")
def every_call(build):
    return build(Path(__file__).with_name("every_call.c"))


@pytest.fixture
def mod(engine, every_call):
    mod = Mod(engine, every_call).load()
    yield mod
    mod.sandbox.close()


def test_the_declaration_becomes_the_scan_and_the_hook_table(mod):
    matcher = {"tool": ["Bash", 'é "q"'], "on": True}
    table = [("tool.call", matcher, True), ("session.*", None, False)]
    assert [(hook.pattern, hook.matcher, hook.catches) for hook in mod.scan.hooks] == table
    assert (mod.scan.calls, mod.scan.env_reads) == (["store.get", "ui.log"], ["HOME"])
    assert (mod.scan.next_to, mod.scan.reads_trace) == (["core"], True)
    assert not mod.scan.observer
    [(name, hooks), done] = mod.loaded
    assert (name, done) == ("hooks", ["return", 1])
    assert [(hook["pattern"], hook["matcher"], hook["catches"]) for hook in hooks] == table


def test_hooks_that_answer_at_once(mod):
    assert mod.start({"do": "pass"}) == PASSED
    assert mod.start({"do": "rewrite", "n": 1}) == [["tail", 2, {"do": {"level": 3}, "n": 1}]]
    assert mod.start({"do": "throw"}) == [["log", "info", "hello"], ["throw", 2, "Error", "no"]]
    assert mod.start({"do": "nothing"}) == [["return", 2]]
    assert mod.start({}, hook=1) == [["return", 2, {"deny": "second"}]]
    context = {"error": {"kind": "timeout"}, "called": True}
    assert mod.start({}, mode=HANDLE, context=context) == [["return", 2, ["timeout", True]]]


def test_next_can_be_called_again(mod):
    assert mod.start({"do": "retry"}) == [["next", 2, 1, None]]
    again = mod.send(RESOLVE, 2, 1, encode({"deny": "busy"}), NOTHING)
    assert again == [["next", 2, 2, None, {"do": "retry", "try": 1}]]
    assert mod.send(RESOLVE, 2, 2, encode({"result": 1}), NOTHING) == [["relay", 2]]


def test_an_unhandled_rejection_passes_through(mod):
    assert mod.start({"do": "skip"}) == [["next", 2, 1, "core"]]
    error = encode({"name": "Oops", "message": "below"})
    assert mod.send(REJECT, 2, 1, error, NOTHING) == [["throw", 2, "Oops", "below", "", 1]]


@pytest.mark.parametrize(
    ("kind", "value", "seen"), [(RESOLVE, NOTHING, None), (REJECT, encode({"a": 1}), {"a": 1})]
)
def test_a_call_continues_with_the_runs_own_state(mod, kind, value, seen):
    calls = [["call", 2, 0, "ui.log", ["hi"]], ["call", 2, 1, "store.get", ["key"]]]
    assert mod.start({"do": "call"}) == calls
    mod.start({"do": "rebuild", "value": "overwrite" * 1000}, run=3)
    answer = [{"do": "call"}, seen, "saved", None]
    assert mod.send(kind, 2, 1, value, NOTHING) == [["return", 2, answer]]


def test_an_aborted_run_gives_up_what_it_waits_for(mod):
    mod.start({"do": "retry"})
    assert mod.send(ABORT, 2, encode("stop")) == [["return", 2], ["close", 1]]
    assert mod.send(RESOLVE, 2, 1, encode({}), NOTHING) == []


def test_thousands_of_runs_wait_at_once_and_their_memory_is_reused(engine, every_call):
    mod = Mod(engine, every_call, Limits(memory_bytes=6 << 20)).load()
    for first in range(2, 15_000, 3000):
        events = {n: {"do": "skip", "text": "x" * (n % 1500)} for n in range(first, first + 3000)}
        ids = {n: mod.start(e, run=n)[0][2] for n, e in events.items()}
        for n in sorted(ids, key=lambda n: n * 7919 % 3001):
            reply = mod.send(RESOLVE, n, ids[n], encode(n), encode([]))
            assert reply == [["return", n, [events[n], n, None, []]]]


def test_an_event_of_full_size_can_be_rewritten(mod):
    for size in (1 << 20, 5 << 20, LIMITS.message_bytes - 100):
        [[_, _, e]] = mod.start({"do": "rewrite", "text": "x" * size})
        assert len(e["text"]) == size


def test_values_survive_being_read_and_rebuilt(mod):
    numbers = st.integers(-MAX_INTEGER, MAX_INTEGER) | st.floats(-1e308, 1e308)
    values = st.recursive(
        st.none() | st.booleans() | numbers | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner),
    )

    @settings(derandomize=True, database=None, deadline=None, max_examples=30)
    @given(values)
    def check(value):
        assert mod.start({"do": "rebuild", "value": value}) == [["return", 2, value]]

    check()
    edges = [sign * 2**bits + step for bits in range(53) for sign in (1, -1) for step in (-1, 0)]
    sized = [["x" * n, {str(k): [0] for k in range(n)}] for n in (15, 16, 32, 256, 65_536)]
    assert mod.start({"value": [edges, sized], "do": "rebuild"}) == [["return", 2, [edges, sized]]]


def test_the_samples_in_the_specification_run(engine, build):
    pages = (ABI / "README.md").read_text() + (ABI.parent / "docs/compiled-mods.md").read_text()
    samples = dict(re.findall(r"```(\w+)\n(.*?)```", pages, re.DOTALL))
    mod = Mod(engine, build(samples["c"])).load()
    assert mod.start({"command": "push --force"})[0][2] == {"deny": "Push to a new branch."}
    for run in (1, 200, 70_000):
        mod = Mod(engine, bytes(wasmtime.wat2wasm(samples["wat"])))
        assert mod.send(LOAD, run, PROGRAM)[1:] == [["return", run]]
        assert mod.start({"text": "x" * 300_000}) == PASSED
    assert mod.scan.observer


def test_the_sql_guard(engine, build):
    mod = Mod(engine, build(ABI.parent / "mods/sql-guard/hooks/sql_guard.c")).load()
    for sql in [
        "DROP TABLE users",
        "select 1; /* tidy */ Truncate users",
        "delete from users -- where id = 1",
        "DELETE FROM a; SELECT 1 WHERE x",
        "UPDATE t SET a = (SELECT b FROM u WHERE c), note = 'where'",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone WHERE x",
        "SELECT 'a\\''; DROP TABLE t; --'",
    ]:
        assert "deny" in mod.start({"tool": "db", "sql": sql})[0][2], sql
        assert "deny" in mod.start({"tool": "run_sql", "query": sql})[0][2], sql
    for sql in [
        "DELETE FROM users WHERE id = 1;",
        "SELECT 'drop table', dropped, \"drop\", TRUNCATE(1.5, 0) FROM t FOR UPDATE",
        "CREATE TABLE t (u int REFERENCES u (id) ON DELETE CASCADE)",
        "",
    ]:
        assert mod.start({"tool": "db", "sql": sql}) == PASSED, sql
    assert mod.start({"tool": "WebSearch", "query": "drop shipping"}) == PASSED


def hooked(kind="guard", **hook):
    return wat(declare={"kind": kind, "hooks": [{"pattern": "tool.call", **hook}]})


BAD_MODULES = {
    "not a binary WebAssembly module": b"(module)",
    "not WebAssembly that this host runs: unexpected end": wat()[:-5],
    "SIMD": wat("(func (result v128) (v128.const i64x2 0 0))"),
    "multiple memories": wat("(memory 1)"),
    "it is a component": bytes(wasmtime.wat2wasm("(component)")),
    "precompiled": bytes(wasmtime.Module(wasmtime.Engine(), "(module)").serialize()),
    'no "modhost" custom section': bytes(wasmtime.wat2wasm("(module)")),
    "built for ABI 2": wat(declare={"abi": 2, "novelty": 1}),
    "unknown field `call`": wat(declare={"call": []}),
    "unknown field `match`": hooked(match={}),
    "unknown field `patches`": hooked(patches=True),
    "needs an event name": hooked(pattern="!*"),
    "$regex": hooked(matcher={"a": [{"b": {"$regex": "x"}}]}),
    "integer beyond": hooked(matcher={"a": 10**23}),
    "an observer cannot": hooked("observer", catches=True),
    "a noun and a method": wat(declare={"calls": ["fs.*"]}),
    "Limits.hooks": wat(declare={"hooks": [{"pattern": "a.b"}] * 1001}),
    "as both": wat(r'(@custom "modhost" "{\"kind\":\"observer\"}")', {"kind": "guard"}),
    "declaration '\ufffd' is wrong": wat(r'(@custom "modhost" "\ff")'),
    "imports 'env.system\\n'": wat(r'(import "env" "system\n" (func))'),
    "random_get must be a function": wat('(import "wasi_snapshot_preview1" "random_get" (func))'),
    "start function": wat("(func $f (loop (br 0))) (start $f)"),
    "export modhost_step as a function (i32 -> i64)": wat(step=""),
    "export _initialize as": wat('(func (export "_initialize") (param i32))'),
    "export its memory": wat(memory="(memory 1)"),
    "Limits.memory_bytes": wat(memory='(memory (export "memory") 2000)'),
    "cannot be instantiated: table": wat("(table 200000 funcref)"),
    "imports and exports": wat("".join(f'(export "e{n}" (func 0))' for n in range(300))),
}


@pytest.mark.parametrize("message", BAD_MODULES)
def test_a_bad_module_is_a_precise_problem(engine, message):
    prepared = scan(engine, BAD_MODULES[message])
    [problem] = prepared.scan.problems
    assert message in problem.message
    assert (problem.file, prepared.binary) == ("mod.wasm", b"")


def test_the_size_limit_is_exact(engine):
    wasm = wat()
    assert not scan(engine, wasm, Limits(wasm_bytes=len(wasm))).scan.problems
    [problem] = scan(engine, wasm, Limits(wasm_bytes=len(wasm) - 1)).scan.problems
    assert "Limits.wasm_bytes" in problem.message


BROKEN_GUESTS = {
    "unreachable": wat(step="unreachable"),
    "a pointer outside its memory": wat(step="i64.const 0xffffffff_00000010"),
    "its reply is 10,000,000 bytes": wat(step="i64.const 10_000_000"),
    "not a msgpack array": wat(step="i64.const 3"),
    "an input buffer outside its memory": wat(reserve="i32.const -8"),
    "no room for 4,096 bytes": wat(reserve="i32.const 0"),
}


@pytest.mark.parametrize("message", BROKEN_GUESTS)
def test_a_broken_guest_is_trapped(engine, message):
    mod = Mod(engine, BROKEN_GUESTS[message])
    with pytest.raises(Trapped, match=message):
        mod.load()
    mod.sandbox.close()


SPIN = "(loop (br 0)) unreachable"


@pytest.mark.parametrize(
    "wasm",
    [wat(f'(func (export "_initialize") {SPIN})'), wat(reserve=SPIN), wat(step=SPIN)],
    ids=["initialize", "reserve", "step"],
)
def test_all_guest_code_can_be_preempted_and_abandoned(engine, wasm):
    sandbox, done = Mod(engine, wasm).sandbox, threading.Event()

    def tick():
        while not done.wait(0.001):
            engine.increment_epoch()

    (ticker := threading.Thread(target=tick)).start()
    try:
        assert sandbox.begin((LOAD, 1, 0, 0, PROGRAM)) is None
        assert [sandbox.resume() for _ in range(5)] == [None] * 5
    finally:
        done.set()
        ticker.join()
        sandbox.close()
