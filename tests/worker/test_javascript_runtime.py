"""The JavaScript guest, driven one step at a time."""

import json

import pytest

from modhost_abi.limits import Limits
from modhost_abi.values import NOTHING, Value, encode
from modhost_abi.wire import kinds
from modhost_abi.wire.guest import PASSED
from modhost_worker.javascript.runtime import JavaScriptRuntime
from modhost_worker.loop.ticker import Ticker
from modhost_worker.wasm.engine import new_engine

RUN = 7


class Guest:
    def __init__(self, sandbox):
        self.sandbox = sandbox

    def raw(self, kind, *fields):
        fields = [field if isinstance(field, int | Value) else encode(field) for field in fields]
        reply = self.sandbox.begin((kind, RUN, 0, 0, *fields))
        while reply is None:
            reply = self.sandbox.resume()
        return reply

    def send(self, kind, *fields):
        reply = self.raw(kind, *fields)
        return [["tail", RUN]] if reply == PASSED else json.loads(reply)

    def start(self, e=None, hook=0, mode=kinds.RUN, event="tool.call", **context):
        context |= {"event": event, "origin": {"plugin": "engine"}, "budgetMs": 1000}
        return self.send(kinds.START, hook, mode, context, e or {})

    def resolve(self, id, value=NOTHING, trace=NOTHING):
        return self.send(kinds.RESOLVE, id, value, trace)

    def result(self, e=None, **options):
        [[kind, _, result]] = self.start(e, **options)
        assert kind == "return"
        return result


@pytest.fixture(scope="module")
def engine():
    return new_engine()


@pytest.fixture(scope="module")
def runtime(engine):
    return JavaScriptRuntime(engine, Limits(memory_bytes=16 << 20))


@pytest.fixture
def load(runtime):
    sandboxes = []

    def load(body, head="", files=None, **program):
        source = f"{head}export function register(on, options) {{ {body} }}"
        sandboxes.append(runtime.sandbox())
        guest = Guest(sandboxes[-1])
        program |= {"name": "m", "root": "/m", "entry": "main.ts"}
        guest.loaded = guest.send(
            kinds.LOAD, program | {"files": {"main.ts": source} | (files or {})}
        )
        return guest

    yield load
    for sandbox in sandboxes:
        sandbox.close()


@pytest.fixture
def hook(load):
    return lambda body, **program: load(f"on('*', {body})", **program)


def test_load_reports_the_hooks_of_a_mod_with_several_files(load):
    guest = load(
        "on(name, {tool: [/^B/i, options.tool]}, () => {}).catch(() => {});"
        "on('turn.step', async function* () {})",
        head="import {name} from 'lib/a.ts'; import 'empty.js';",
        files={"lib/a.ts": "export const name = await 'tool.call'", "empty.js": ""},
        options={"tool": "Read"},
    )
    matcher = {"tool": [{"$regex": "^B"}, "Read"]}
    specs = [
        {"pattern": "tool.call", "matcher": matcher, "generator": False, "catches": True},
        {"pattern": "turn.step", "matcher": None, "generator": True, "catches": False},
    ]
    assert guest.loaded == [["hooks", specs], ["return", RUN]]


@pytest.mark.parametrize(
    ("source", "name"), [("\nnull.x", "TypeError"), ("\nlet = = 1", "SyntaxError")]
)
def test_a_load_error_names_the_line_of_the_source(load, source, name):
    guest = load("", "import 'a.ts';", {"a.ts": source}, lines={"a.ts": [1, 40]})
    [[kind, _, thrown, _, where, *_]] = guest.loaded
    assert (kind, thrown, where) == ("throw", name, "a.ts:40")


@pytest.mark.parametrize("node", ["/a/g", "undefined", "[() => 1]", "NaN"])
def test_a_matcher_that_cannot_be_tested_fails_the_load(load, node):
    assert load(f"on('x', {{a: {node}}}, () => {{}})").loaded[0][:3] == ["throw", RUN, "TypeError"]


def test_a_matcher_is_tested_when_the_host_asks(load):
    guest = load("on('x', {plugin: '*', a: {b: /^8/}, c: null}, () => 1)")
    assert guest.result({"a": [[{"b": 80}]], "c": None}, mode=kinds.RUN_IF_MATCHED) == 1
    assert guest.start({"a": {"b": 80}}, mode=kinds.RUN_IF_MATCHED) == [["miss", RUN]]


def test_on_works_late_only_in_session_start(hook):
    guest = hook("() => { on('x', () => {}).catch(() => {}); return 1 }")
    assert guest.start()[0][0] == "throw"
    [[_, specs], answer] = guest.start(event="session.start")
    assert (specs[1]["catches"], answer) == (True, ["return", RUN, 1])


def test_a_tail_call_ends_the_run_unless_the_guest_is_still_needed(hook):
    guest = hook(
        "async (/*plan 2 ?*/$, e, next) => { await 0; return next.tail(e.n ? {...e, n: 2} : e) }"
    )
    assert guest.start() == [["tail", RUN]]
    assert guest.start({"n": 1}) == [["tail", RUN, {"n": 2}]]
    assert guest.start(stream=True) == [["next", RUN, 1, None]]
    assert guest.resolve(1, {"answer": 1}) == [["relay", RUN]]


def test_a_result_is_relayed_only_if_unedited(hook):
    guest = hook("async ($, e, next) => { const r = await next(e); r.a.push(...e.add); return r }")
    result = Value(b'{"a":[1.0,1e17],"2":0,"1":0}')
    guest.start({"add": []})
    assert guest.resolve(1, result) == [["relay", RUN]]
    guest.start({"add": [3]})
    assert b'"a":[1,1e+17,3]' in guest.raw(kinds.RESOLVE, 2, result, NOTHING)


def test_a_rejection_that_is_let_through_names_its_call(hook):
    guest = hook("($, e, next) => next.to(e, 'core')")
    assert guest.start() == [["next", RUN, 1, "core"]]
    error = {"name": "HooksError", "message": "no", "code": None}
    assert guest.send(kinds.REJECT, 1, error, NOTHING) == [
        ["throw", RUN, "HooksError", "no", "", 1, ""]
    ]


def test_what_a_hook_is_given_is_frozen(hook):
    guest = hook(
        "($, e, next) => [$, $.ui, e, e.a, e.a[0], next, next.origin].map(Object.isFrozen)"
    )
    assert all(guest.result({"a": [{}]}))


def test_an_absent_value_crosses_an_op_both_ways(hook):
    guest = hook("async ($, e, next) => ({...await next(e), was: next.trace[0].returned})")
    absent = {"value": None, "isAbsent": True}
    guest.start(op=True)
    assert guest.resolve(1, absent, [{"returned": absent}]) == [
        ["return", RUN, absent | {"was": {}}]
    ]


@pytest.mark.parametrize("value", ["() => 1", "NaN", "1n", "(o => o.o = o)({})"])
def test_a_value_that_json_would_alter_is_refused(hook, value):
    [[kind, _, name, message, *_]] = hook(f"() => ({{result: [{value}]}})").start()
    assert (kind, name) == ("throw", "DataCloneError" if value == "() => 1" else "TypeError")
    assert message.startswith("m: the value.result[0]")


def test_plain_data_crosses_unchanged(hook):
    guest = hook("($, e) => { const o = {}; for (const k in e) o[k] = e[k]; return o }")
    e = {"__proto__": {"a": [1.5, None]}, "text": "\0é😀\n" * 20_000}
    assert guest.result(e) == e


def test_the_size_limit_counts_bytes(hook):
    guest = hook("($, e) => e.c.repeat(60)", messageBytes=100)
    assert guest.result({"c": "a"}) == "a" * 60
    assert guest.start({"c": "é"})[0][:3] == ["throw", RUN, "RangeError"]


def test_calls_go_as_written(hook):
    guest = hook(
        "async ($, e, next) => { $.ui.log('\\ud800', undefined);"
        "await $.store.set('k', {at: new Date(0), f() {}});"
        "return $.clock.sleep(5, {signal: next.signal}).catch((error) => error.name) }",
        calls=["ui.log", "store.set", "clock.sleep"],
    )
    assert guest.start() == [
        ["call", RUN, 0, "ui.log", ["\ufffd"]],
        ["call", RUN, 1, "store.set", ["k", {"at": "1970-01-01T00:00:00.000Z"}]],
    ]
    assert guest.resolve(1) == [["call", RUN, 2, "clock.sleep", [5]]]
    assert guest.send(kinds.ABORT, "late") == [["close", 2], ["return", RUN, "AbortError"]]


def test_a_generator_reads_and_yields_one_chunk_at_a_time(hook):
    guest = hook(
        "async function* ($, e, next) { const s = next(e);"
        "for await (const c of s) yield c.toUpperCase(); return s.result }"
    )
    assert guest.start(stream=True) == [["next", RUN, 1, None]]
    assert guest.send(kinds.CHUNK, 1, "a") == [["yield", RUN, "A"]]
    assert guest.send(kinds.PULL) == [["pull", 1]]
    assert guest.resolve(1, {"answer": "a"}) == [["relay", RUN]]


def test_leaving_a_stream_closes_it(hook):
    guest = hook(
        "async ($) => { const s = $.process.spawn({}); for await (const c of s) break;"
        "return s.result.catch((error) => error.name) }",
        calls=["process.spawn"],
    )
    guest.start()
    assert guest.send(kinds.CHUNK, 1, "a") == [["close", 1], ["return", RUN, "AbortError"]]


def test_intervals_survive_a_throw_until_cancelled(hook):
    guest = hook(
        "($) => { const t = $.clock.every(0, () => { throw 'tock' });"
        "setTimeout(t.cancel, 9); return 1 }",
        calls=["clock.every"],
    )
    assert guest.start()[:2] == [["call", RUN, 1, "clock.every", [1]], ["timer", RUN, 2, 9]]
    [wait, log] = guest.resolve(1)
    assert (wait[2], log[:2]) == (3, ["log", "error"])
    assert guest.send(kinds.WAKE, 2) == [["close", 3]]


def test_an_added_method_runs_in_its_owner(hook):
    guest = hook(
        "async (_, e, next) => { const base = await next.tail(e);"
        "return {...base, pantry: {stock: ({item}) => base.store.get(item)}} }"
    )
    guest.start(event="engine.create")
    [[_, _, table]] = guest.resolve(1, {"store": {"get": True}})
    assert table["store"] == {"get": True}
    asked = guest.send(kinds.INVOKE, table["pantry"]["stock"], [{"item": "rice"}])
    assert asked == [["call", RUN, 2, "store.get", ["rice"]]]
    assert guest.resolve(2, encode(3)) == [["return", RUN, {"value": 3}]]


def test_handlers_last_until_their_drawing_is_superseded(hook):
    guest = hook(
        "($, e) => { const {Button, Input} = $.ui.resolve(e); return h(Fragment, null,"
        "h(Input, {onSubmit: (text) => console.log(text)}), [false, h(Button, null, 'Go')], 1) }"
    )
    first, second, _ = (guest.result(event="ui.render")["children"] for _ in range(3))
    assert first[1:] == [{"type": "Button", "props": {"label": "Go", "key": "Go"}}, "1"]

    def submit(drawing):
        return guest.send(kinds.INVOKE, drawing[0]["press"]["handle"], ["onSubmit", {"value": "x"}])

    assert submit(second)[0] == ["log", "info", "x"]
    assert submit(first)[0][0] == "throw"


def test_update_retries_and_keeps_the_shape(hook):
    guest = hook(
        "($) => update($, memberOf(atom({plugin: 'm', key: 'k'}, 10, {shape: 'v2'}),"
        "{requestId: 'r'}), (n) => n + 1)",
        head="import {atom, memberOf, update} from 'claude-code';",
        calls=["state.get", "state.set"],
    )
    ref = {"plugin": "m", "key": "k", "id": "r"}
    guest.start()
    [call] = guest.resolve(1, {"value": {"shape": "v1", "value": 0}, "version": 1})
    assert call[4] == [ref, {"shape": "v2", "value": 11}, {"ifVersion": 1}]
    guest.resolve(2, {"isSet": False, "version": 2})
    guest.resolve(3, {"value": {"shape": "v2", "value": 20}, "version": 2})
    assert guest.resolve(4, {"isSet": True, "version": 3}) == [["return", RUN, 21]]


def test_only_rejections_that_nothing_handles_are_reported(hook):
    guest = hook(
        "($, e, next) => { const fail = async (why) => { throw new Error(why) };"
        "fail('seen').catch(() => {}); fail('lost'); next(e); return 1 }"
    )
    [[_, level, text]] = guest.start()[2:]
    assert (level, text.splitlines()[0]) == ("unhandled", "Error: lost (main.ts:1)")


def test_output_is_bounded(hook):
    guest = hook("() => { for (let i = 0; i < 1e4; i++) console.log('x'.repeat(999)); return 1 }")
    assert len(json.dumps(guest.start())) < 50_000


@pytest.mark.parametrize(
    ("action", "name"),
    [
        ("eval('1')", "EvalError"),
        ("(async function* () {}).constructor('1')", "EvalError"),
        ("(function dive() { dive() })()", "RangeError"),
        ("(function dive() { [0].map(dive) })()", "RangeError"),
        ("JSON.parse('['.repeat(1e6))", "RangeError"),
        ("for (const all = []; ; ) all.push('x'.repeat(1e6))", "InternalError"),
    ],
)
def test_a_refused_action_fails_only_that_run(hook, action, name):
    guest = hook(f"($, e) => {{ if (e.go) {{ {action} }} return 1 }}")
    assert guest.start({"go": True})[0][:3] == ["throw", RUN, name]
    assert guest.result() == 1


def rows(count):
    return [{"id": n, "name": "é😀"} for n in range(count)]


@pytest.mark.parametrize(
    "look",
    [
        "Object.isFrozen(x)",
        "Object.getOwnPropertyDescriptors(x)",
        "Reflect.ownKeys(x)",
        "[Array.isArray(x), x instanceof Object, {}.toString.call(x), '1' in x]",
        "[Reflect.set(x, 0, 1), Reflect.deleteProperty(x, 1), Reflect.setPrototypeOf(x, null)]",
        "[Reflect.defineProperty(x, 'a', {}), Object.isFrozen(x[1]), x[1] === x[1]]",
        "[structuredClone(x), JSON.stringify(x), [].concat(x), {...x}]",
    ],
)
def test_a_large_member_looks_like_any_frozen_value(hook, look):
    guest = hook(
        f"($, e) => {{ const look = (x) => JSON.stringify({look});"
        "const plain = (x) => Object.freeze(JSON.parse(x, (_, item) => Object.freeze(item)));"
        "return [e.list, e.in.list, e[7], e.in].map((x, i) => [look(x), look(plain(e.texts[i]))]) }"
    )
    wide = {str(n): row for n, row in enumerate(rows(100))} | {"__proto__": []}
    inner = {"list": rows(90), "small": [{}], "__proto__": rows(70)}
    e = {"list": rows(80), "in": inner, "7": wide}
    texts = [json.dumps(each) for each in (e["list"], inner["list"], wide, inner)]
    seen, expected = zip(*guest.result(e | {"texts": texts}), strict=True)
    assert seen == expected


def test_a_member_that_is_not_read_need_not_fit_as_objects(hook):
    guest = hook("(/*plan 2 ?*/$, e, next) => next.tail({...e, in: {...e.in, n: e.in.n + 1}})")
    e = {"in": {"n": 1, "rows": [{}] * 400_000}}
    assert guest.start(e) == [["tail", RUN, {"in": e["in"] | {"n": 2}}]]


@pytest.mark.parametrize("value", ["x" * (20 << 20), "x" * (6 << 20), [{}] * 400_000], ids=len)
def test_a_value_that_does_not_fit_fails_only_its_hook(hook, value):
    guest = hook("async ($, e, next) => (e.value ?? (await next(e)).value).length")
    failure = [["throw", RUN, "InternalError", "out of memory"]]
    assert [message[:4] for message in guest.start({"value": value})] == failure
    guest.start()
    assert [message[:4] for message in guest.resolve(1, {"value": value})] == failure
    assert guest.result({"value": "ok"}) == 2


def test_an_answer_that_cannot_be_copied_out_fails_only_its_hook(hook):
    guest = hook("($, e) => 'x'.repeat(e.n)")
    assert guest.start({"n": 4 << 20})[0][:4] == ["throw", RUN, "InternalError", "out of memory"]
    assert guest.result({"n": 1}) == "x"


def test_what_json_leaves_out_stays_out_beside_a_value_with_its_own_form(hook):
    guest = hook(
        "() => { const gone = {toJSON() {}};"
        "return {a: undefined, b: gone, c: [undefined, gone, new Date(0), {d: 1}], e: 'f'} }"
    )
    assert guest.result() == {"c": [None, None, "1970-01-01T00:00:00.000Z", {"d": 1}], "e": "f"}


def test_garbage_in_cycles_does_not_pile_up(hook):
    guest = hook("() => { const o = {big: new ArrayBuffer(1e6)}; o.o = o; return 1 }")
    assert all(guest.result() == 1 for _ in range(100))


def test_instances_do_not_share_random_numbers(hook):
    first, second = (hook("() => [Math.random(), crypto.randomUUID()]").result() for _ in range(2))
    assert not set(first) & set(second)


def test_top_level_code_is_preempted(engine, runtime):
    sandbox = runtime.sandbox()
    program = {"name": "m", "entry": "a.js", "files": {"a.js": "for (;;);"}}
    ticker = Ticker(engine.increment_epoch)
    ticker.start()
    assert sandbox.begin((kinds.LOAD, 1, 0, 0, encode(program))) is None
    assert [sandbox.resume() for _ in range(5)] == [None] * 5
    ticker.stop()
    sandbox.close()
