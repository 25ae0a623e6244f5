import pytest

from modhost_abi.wire import kinds
from worker.python_driver import EVENT, Mod, hook_source


@pytest.fixture
def make():
    mods = []

    def make(*arguments, **options):
        mods.append(Mod(*arguments, **options))
        return mods[-1]

    yield make
    for mod in mods:
        mod.sandbox.close()


@pytest.fixture
def hook(make):
    return lambda body, event="tool.call", **more: make(hook_source(body, event), **more).load()


@pytest.mark.parametrize(
    "body",
    [
        "return await next(e)",
        "return next(e)",
        "return {'deny': 'no'} if 'rm' in e['command'] else await next(e)",
        "json.dumps(e)\nreturn await next(e)",
    ],
)
def test_a_tail_call_takes_one_step(hook, body):
    assert hook(body).start() == "passed"


def test_a_tail_call_is_found_beside_other_calls(hook):
    mod = hook("""
        if e["tool"] == "Bash":
            return await next({**e, "command": "pwd"})
        result = await next(e)
        return result if "result" in result else {"deny": "no"}
    """)
    assert mod.start() == [["tail", 2, {**EVENT, "command": "pwd"}]]
    assert mod.start({"tool": "Read"}) == [["next", 2, 1, None]]
    assert mod.resolve(1, {"result": "é"}) == [["relay", 2]]


@pytest.mark.parametrize(
    "head",
    [
        "# f_locals, contextvars and current_task",
        "import contextvars\nf_locals = 'current_task is not called'",
    ],
)
def test_words_that_no_code_uses_leave_a_tail_call_as_it_is(hook, head):
    mod = hook("result = await next(e)\nreturn result", head=head)
    assert mod.start() == "passed"


def test_a_large_result_is_whole_to_a_hook_that_reads_a_part_of_it(hook):
    mod = hook("""
        result = await next(e)
        return {"deny": repr(result["notes"])} if result.get("isError") else result
    """)
    rows = [{"isError": True, "notes": n} for n in range(500)]
    for id, result, reply in [
        (1, {"result": rows}, ["relay", 2]),
        (2, {"result": rows, "isError": False}, ["relay", 2]),
        (3, {"isError": True, "notes": [{}], "result": rows}, ["return", 2, {"deny": "[{}]"}]),
    ]:
        mod.start()
        assert mod.resolve(id, result) == [reply]


def test_a_call_inside_try_is_no_tail_call(hook):
    mod = hook("""
        try:
            return await next(e)
        except TypeError as error:
            return {"deny": error.name}
    """)
    assert mod.start() == [["next", 2, 1, None]]
    assert mod.reject(1, "TypeError") == [["return", 2, {"deny": "TypeError"}]]
    mod.start()
    assert mod.reject(2) == [["throw", 2, "HooksError", "no", "mod.py:6", 2, ""]]


@pytest.mark.parametrize(
    "e",
    [
        {"input": {"command": "decoy"}, "command": "real"},
        {'x"command': "decoy", "command": "real"},
        {"text": ',"command":"decoy"', "command": "real"},
        {"input": [{"command": "decoy"}]},
        {"command": [{"a": "{"}]},
        {"input": {"command": "decoy"}, "command": {"command": "inner"}},
        {"command": "real", "input": {"command": "decoy"}},
        {"input": {}, "command": "real", 'x"command': "decoy"},
        {},
    ],
)
def test_reading_one_field_sees_what_the_whole_event_holds(hook, e):
    reply = hook("return {'result': e.get('command')}").start(e)
    assert reply == [["return", 2, {"result": e.get("command")}]]


def test_an_edit_in_place_counts(hook):
    mod = hook("result = await next(e)\nresult['result'][0] = True\nreturn result")
    mod.start()
    [[kind, _, result]] = mod.resolve(1, {"result": [1]})
    assert kind == "return"
    assert result["result"][0] is True


def plain_source(body):
    """A mod that never mentions asyncio, whose hooks therefore run in bare tasks."""
    return hook_source(body).replace("asyncio, ", "")


@pytest.mark.parametrize(
    "edit",
    [
        "result |= {'a': [2]}",
        "result['a'] += [2]",
        "result.get('a').append(2)",
        "alias = result\nalias['a'] = [2]",
        "(lambda: result)()['a'] = [2]",
        "def inner():\n    return result\ninner()['a'] = [2]",
        "for item in result.values():\n    item.append(2)",
        "match result:\n    case {'a': item}:\n        item.append(2)",
    ],
)
def test_a_result_that_may_have_changed_is_not_relayed(hook, edit):
    mod = hook(f"result = await next(e)\n{edit}\nreturn result")
    mod.start()
    assert mod.resolve(1, {"a": []}) == [["return", 2, {"a": [2]}]]


@pytest.mark.parametrize(
    ("edit", "head"),
    [
        ("print(result)", "from helper import *"),
        ("json.dumps(result)", "import helper as json"),
        ("helper.peek()", "import helper"),
        ("helper.Setter() == result", "import helper"),
    ],
)
def test_nor_is_one_that_another_file_may_have_changed(make, edit, head):
    helper = {
        "helper.peek()": "import sys\ndef peek(): sys._getframe(1).f_locals['result'].clear()",
        "helper.Setter() == result": "class Setter:\n    def __eq__(self, r): r.clear()",
    }.get(edit, "print = dumps = dict.clear")
    source = hook_source(f"result = await next(e)\n{edit}\nreturn result", head=head + "\n")
    mod = make(source, {"helper.py": helper}).load()
    mod.start()
    assert mod.resolve(1, {"a": []}) == [["return", 2, {}]]


@pytest.mark.parametrize(
    "read",
    [
        "[e for e in [x for x in [e['tool']] if e['command']]][0] and 'ls'",
        "[e for e in map(lambda _: e['command'], [1])][0]",
        "(lambda event=e: event['command'])()",
        "(x := e)['command']",
        "'{e[command]}'.format(**locals())",
        "t'{e}'.values[0]['command']",
        "[e['command'] for e in [e]][0]",
    ],
)
def test_a_field_is_there_however_it_is_read(hook, read):
    assert hook(f"return {{'result': {read}}}").start() == [["return", 2, {"result": "ls"}]]


def test_a_generator_stays_open_until_next_has_answered(make):
    head = "def held():\n    try:\n        yield\n    finally:\n        print('released')\n"
    mod = make(hook_source("for _ in held():\n    return await next(e)", head=head)).load()
    assert mod.start() == [["next", 2, 1, None]]
    assert ["log", "info", "released"] in mod.resolve(1, {})


def test_a_run_inherits_the_context_of_the_top_level_and_keeps_its_own(make):
    head = "import contextvars\nuser = contextvars.ContextVar('user')\nuser.set('nobody')\n"
    mod = make(hook_source("was = user.get()\nuser.set('ann')\nreturn [was]", head=head)).load()
    assert [mod.start()[0][2] for _ in range(2)] == [["nobody"]] * 2


def test_only_the_latest_result_is_relayed(hook):
    mod = hook("first = await next(e)\nsecond = await next(e)\nreturn first")
    mod.start()
    mod.resolve(1, {"n": 1})
    assert mod.resolve(2, {"n": 2}) == [["return", 2, {"n": 1}]]


@pytest.mark.parametrize("e", [EVENT, {"tool": 1}, {}])
@pytest.mark.parametrize(
    "rewrite",
    [
        "{**e}",
        "{**e, 'tool': True, 'new': e.get('command')}",
        "{'tool': 'first', **e}",
        "{'tool': e.get('tool')}",
        "{**e, 'a': 1} if e.get('command') else {'tool': e.get('tool')}",
        "dict(e, command='pwd')",
        "{key: e[key] for key in reversed(e)}",
        "{key: e[key] for key in e if key != 'tags'}",
    ],
)
def test_a_rewrite_arrives_as_it_was_written(hook, rewrite, e):
    [[_, _, sent]] = hook(f"return await next({rewrite})").start(e)
    assert repr(sent) == repr(eval(rewrite, {"e": e}))


def test_a_replaced_field_does_not_count_towards_the_size(hook):
    mod = hook("return await next({**e, 'text': 'b' * 700})", messageBytes=1_000)
    assert mod.start({"text": "a" * 700, "n": 1}) == [["tail", 2, {"text": "b" * 700, "n": 1}]]


@pytest.mark.parametrize("rewrite", ["{**e, 'n': 2}", "dict(e, n=2)"])
def test_a_large_event_of_small_objects_can_be_rewritten(hook, rewrite):
    e = {"n": 1, "rows": [{"id": 100_000 + n, "name": "row", "ok": True} for n in range(108_000)]}
    mod = hook(f"return await next({rewrite})")
    for _ in range(2):
        assert mod.start(e) == [["tail", 2, {**e, "n": 2}]]


def test_an_event_too_large_to_decode_fails_only_that_run(hook):
    mod = hook("return {'keys': len(e)}")
    assert mod.start({"rows": [{"a": []}] * 500_000})[0][:3] == ["throw", 2, "MemoryError"]
    assert mod.start() == [["return", 2, {"keys": 3}]]


def test_brackets_in_strings_are_not_nesting(hook):
    value = ['"[' * 300, "\\", "{" * 300, "", '\\"[']
    assert hook(f"return {value!r}").start() == [["return", 2, value]]


def test_runs_without_asyncio_keep_their_own_contexts(make):
    body = """
        import decimal
        with decimal.localcontext(prec=e["digits"]):
            await next(e)
            api.ui.log(str(decimal.Decimal(1) / 3))
    """
    mod = make(plain_source(body)).load()
    mod.start({"digits": 1}, run=2)
    mod.start({"digits": 3}, run=3)
    assert mod.resolve(1, run=2)[0] == ["call", 2, 0, "ui.log", ["0.3"]]
    assert mod.resolve(2, run=3)[0] == ["call", 3, 0, "ui.log", ["0.333"]]


def test_a_hook_without_asyncio_hears_its_abort_and_is_then_cancelled(make):
    mod = make(plain_source("await next.signal.wait()\nawait api.store.get('a')")).load()
    assert mod.start() == []
    assert mod.step(kinds.ABORT, 2, "late") == [
        ["timer", 2, 1, 5000],
        ["call", 2, 2, "store.get", ["a"]],
    ]
    closed, thrown = mod.step(kinds.WAKE, 2, 1)
    assert (closed, thrown[:3]) == (["close", 2], ["throw", 2, "CancelledError"])


def test_the_event_is_read_only_and_its_copies_are_not(hook):
    assert hook("e['tags'][0]['a'].append(2)").start()[0][2] == "TypeError"
    mod = hook("c = copy.deepcopy(e)\nc['tags'][0]['a'].append(2)\nreturn c['tags'][0]")
    assert mod.start() == [["return", 2, {"a": [1, 2]}]]


@pytest.mark.parametrize(
    "value",
    [
        "float('nan')",
        "b'x'",
        "{1}",
        "{1: 2}",
        "{None: 2}",
        "'x' * 9_000_000",
        "(lambda a: a.append(a) or a)([])",
        "json.loads('[' * 300 + ']' * 300)",
        "__import__('functools').reduce(lambda a, _: [a], range(20_000), [])",
    ],
)
def test_a_value_that_is_not_json_fails_the_hook(hook, value):
    [[kind, _, _, message, *_]] = hook(f"return {{'result': {value}}}").start()
    assert kind == "throw"
    assert message.startswith("demo: the hook's result cannot be sent")


def test_text_for_people_may_hold_anything(hook):
    reply = hook("print('\\ud800')\nraise ValueError('\\udfff')").start()
    assert reply[0] == ["log", "info", "\\ud800"]
    assert reply[1][:6] == ["throw", 2, "ValueError", "\\udfff", "mod.py:6", 0]


def test_output_is_bounded(hook):
    reply = hook("for _ in range(5_000): print('x' * 1_000)").start()
    assert len(reply) < 100
    assert "dropped" in reply[-1][2]


def test_large_messages_are_spread_over_steps(hook):
    mod = hook("for _ in range(2): api.store.set('k', 'x' * 250_000)", messageBytes=260_000)
    [first, [_, _, timer, _]] = mod.start()
    assert first[0] == "call"
    assert [message[0] for message in mod.step(kinds.WAKE, 2, timer)] == ["call", "return"]


def test_calls_start_when_made_and_work_with_asyncio(hook):
    mod = hook("""
        async with asyncio.TaskGroup() as group:
            task = group.create_task(api.fs.read("a", as_="bytes"))
            try:
                await asyncio.wait_for(next(e), 2)
            except TimeoutError:
                pass
        return {"result": await asyncio.gather(task, api.store.get("b"))}
    """)
    call, following, timer = mod.start()
    assert call == ["call", 2, 1, "fs.read", ["a", {"as": "bytes"}]]
    assert following == ["next", 2, 2, None]
    assert timer == ["timer", 2, 3, pytest.approx(2000, abs=500)]
    assert mod.step(kinds.WAKE, 2, 3) == [["close", 2]]
    assert mod.resolve(1, "A") == [["call", 2, 4, "store.get", ["b"]]]
    assert mod.resolve(4) == [["return", 2, {"result": ["A", None]}]]


def test_abort_fires_the_signal_and_then_cancels(hook):
    mod = hook("""
        try:
            await api.clock.sleep(5, signal=next.signal)
        except Exception as error:
            api.ui.log(f"{error.name} {next.signal.reason}")
        await asyncio.Event().wait()
    """)
    assert mod.start() == [["call", 2, 1, "clock.sleep", [5]]]
    assert mod.step(kinds.ABORT, 2, "late") == [
        ["close", 1],
        ["timer", 2, 2, 5000],
        ["call", 2, 0, "ui.log", ["AbortError late"]],
    ]
    assert mod.step(kinds.WAKE, 2, 2)[0][:3] == ["throw", 2, "CancelledError"]


def test_the_budget_runs_down_within_a_step(hook):
    mod = hook("while next.budget.remainingMs > 995: pass\nreturn {'ms': next.budget['ms']}")
    assert mod.start() == [["return", 2, {"ms": 1000}]]


def test_an_interval_outlives_its_errors_but_not_a_rejection(hook):
    mod = hook("api.clock.every(10, lambda: 1 / 0)\nreturn {}")
    assert mod.start()[0] == ["call", 2, 1, "clock.every", [10]]
    again, log = mod.resolve(1)
    assert again == ["call", 2, 2, "clock.every", [10]]
    assert log[:2] == ["log", "unhandled"]
    assert mod.reject(2) == []


def test_a_generator_hook_streams_at_the_pace_of_its_reader(hook):
    body = """
        stream = next(e)
        async for chunk in stream:
            yield chunk.upper()
        next.finish({"answer": (await stream.result)["answer"] + "!"})
    """
    mod = hook(body, "turn.step")
    assert mod.start(event="turn.step", stream=True) == [["next", 2, 1, None]]
    assert mod.step(kinds.CHUNK, 2, 1, "a") == [["yield", 2, "A", 1]]
    assert mod.step(kinds.PULL, 2) == [["pull", 1]]
    assert mod.resolve(1, {"answer": "a"}) == [["return", 2, {"answer": "a!"}]]


def test_a_stream_is_left_open_for_the_host_when_its_hook_fails(hook):
    mod = hook("async for chunk in next(e):\n    yield 1 / 0", "turn.step")
    mod.start(event="turn.step", stream=True)
    assert [message[0] for message in mod.step(kinds.CHUNK, 2, 1, "a")] == ["throw"]


def test_leaving_a_stream_closes_it(hook):
    mod = hook("async for chunk in api.process.spawn(argv=['x']):\n    break\nreturn chunk")
    mod.start()
    assert ["close", 1] in mod.step(kinds.CHUNK, 2, 1, {"text": "a"})


def test_an_added_noun_can_call_the_table_below(hook):
    body = """
        base = await next(e)
        return {**base, "quota": {"left": lambda e: base.store.get(e["team"])}}
    """
    mod = hook(body, "engine.create")
    mod.start({}, event="engine.create")
    [[_, _, table]] = mod.resolve(1, {"store": {"get": True, "keys": True}})
    assert table["store"] == {"get": True, "keys": True}
    reply = mod.step(kinds.INVOKE, 3, table["quota"]["left"], [{"team": "a"}])
    assert reply == [["call", 3, 2, "store.get", ["a"]]]
    assert mod.resolve(2, b"7", run=3) == [["return", 3, {"value": 7}]]


def test_handlers_of_superseded_drawings_are_dropped(hook):
    body = """
        ui = api.ui.resolve(e)
        return ui.Box([None, 1], ui.Button("Go", onPress=lambda: api.ui.toast("went")))
    """
    mod = hook(body, "ui.render")
    trees = [mod.start({"component": "Pane"}, run=run)[0][2] for run in range(2, 22)]
    text, button = trees[-1]["children"]
    assert (text, button["props"]) == ("1", {"label": "Go", "key": "Go"})
    pressed = mod.step(kinds.INVOKE, 30, button["press"]["handle"], ["onPress", {}])
    assert pressed[0] == ["call", 30, 0, "ui.toast", ["went"]]
    stale = trees[0]["children"][1]["press"]["handle"]
    assert mod.step(kinds.INVOKE, 31, stale, ["onPress", {}])[0][0] == "throw"


def test_matchers_handlers_and_late_hooks(make):
    mod = make("""
        import re
        def register(on):
            @on("tool.call", {"command": re.compile("^rm")})
            def guard(api, e, next):
                on("turn.start", guard)
            @guard.catch
            def failed(api, e, next):
                return {"deny": next.error.kind}
            @on("session.start")
            async def start(api, e, next):
                on("turn.start", guard.function)
                return await next(e)
    """).load()
    assert mod.start(mode=kinds.RUN_IF_MATCHED) == [["miss", 2]]
    assert mod.start({"command": "rm"}, mode=kinds.RUN_IF_MATCHED)[0][2] == "RuntimeError"
    handled = mod.start(mode=kinds.HANDLE, error={"kind": "throw"})
    assert handled == [["return", 2, {"deny": "throw"}]]
    [_, hooks], _ = mod.start(hook=1, event="session.start")
    assert [hook["catches"] for hook in hooks] == [True, False, False]
    assert hooks[0]["matcher"] == {"command": {"$regex": "^rm"}}


def test_imports(make):
    source = """
        import email.utils, helper, secrets, pkg.part
        from . import helper as same
        from ..shared import VALUE
        from modhost import Api, HooksError
        from modhost.types import ToolCall
        def register(on, options):
            @on("tool.call")
            def hook(api: Api, e: ToolCall, next):
                return [helper is same, VALUE, secrets.OWN, pkg.part.NAME, options["a"]]
    """
    files = {
        "hooks/helper.py": "\ufeffx = 1\r\n",
        "hooks/secrets.py": "OWN = True",
        "shared.py": "VALUE = 3",
        "vendor/pkg/__init__.py": "",
        "vendor/pkg/part.py": "from . import __name__ as NAME",
    }
    mod = make(source, files, "hooks/main.py", options={"a": 1})
    assert mod.scan().problems == []
    assert mod.load().start() == [["return", 2, [True, 3, True, "pkg", 1]]]


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("open('x', 'w')", "api.fs"),
        ("import pathlib; pathlib.Path('x').write_text('')", "api.fs"),
        ("import socket; socket.socket()", "api.http"),
        ("import time; time.sleep(1)", "asyncio.sleep"),
        ("import subprocess; subprocess.run(['x'])", "api.process"),
    ],
)
def test_what_a_sandbox_lacks_says_what_to_use(hook, code, remedy):
    [[_, _, name, message, where, *_]] = hook(code).start()
    assert (name, where) == ("PermissionError", "mod.py:5")
    assert remedy in message


@pytest.mark.parametrize(
    ("entry", "folder", "place"),
    [
        ("hooks/main.py", "hooks/vendor", "os.path.dirname(__file__) + '/vendor'"),
        ("hooks/main.py", "lib", "os.path.join(os.path.dirname(__file__), '..', 'lib')"),
        ("hooks/main.py", "lib", "os.path.abspath(os.path.dirname(__file__) + '/../lib')"),
        ("hooks/main.py", "lib", "str(pathlib.Path(__file__).resolve().parents[1] / 'lib')"),
        ("main.py", "lib", "os.path.dirname(__file__) + '/lib'"),
    ],
)
def test_a_folder_of_the_mod_can_be_put_on_the_path(make, entry, folder, place):
    head = f"import os, pathlib, sys\nsys.path.insert(0, {place})\nfrom pkg.part import X\n"
    files = {f"{folder}/pkg/part.py": "from six import X", f"{folder}/six.py": "X = 6"}
    mod = make(hook_source("return [X]", head=head), files, entry)
    assert mod.load().start() == [["return", 2, [6]]]


def test_a_missing_package_says_where_to_put_it(hook):
    [[_, _, name, message, *_]] = hook("import six").start()
    assert name == "ModuleNotFoundError"
    assert "--target MOD/vendor" in message


def test_instances_have_their_own_randomness_and_the_real_date(hook):
    body = "import random, datetime\nreturn [random.random(), datetime.date.today().year]"
    first, second = (hook(body).start()[0][2] for _ in range(2))
    assert first[0] != second[0]
    assert first[1] > 2020


def test_a_large_file_loads_within_the_default_memory(make):
    filler = "".join(
        f'def f{n}(a, b):\n    """\nnot code\n"""\n' + "    a = b.get('key', [a, 2])\n" * 12
        for n in range(1_400)
    )
    helper = "class Log:\n    async def write(self, api):\n        api.ui.log(1 / 0)\n"
    source = filler + helper + hook_source("await Log().write(api)")
    mod = make(source)
    found = mod.scan()
    assert (found.problems, found.calls) == ([], ["ui.log"])
    assert mod.load().start()[0][4] == f"mod.py:{(filler + helper).count(chr(10))}"
