"""The Python guest's shortcuts change no outcome: tail calls, relays and partial reads."""

import pytest

from worker.python_driver import EVENT, hook_source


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
