from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modhost_abi.events.calls import CALLS, fold
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import InvalidShape

REF = {"plugin": "a", "key": "k"}
BLOCKS = [{"text": "a", "cache": True}, {"text": "b"}]


@pytest.mark.parametrize(
    ("name", "arguments", "e"),
    [
        ("fs.read", ["a"], {"path": "a", "as": "text"}),
        ("fs.read", ["a", {"as": "bytes", "offset": None}], {"path": "a", "as": "bytes"}),
        ("fs.stat", ["a", {"path": "b"}], {"path": "a", "resolve": False}),
        ("fs.list", [None], {"path": "."}),
        ("store.set", ["k", None], {"key": "k", "value": None}),
        ("store.keys", [], {}),
        ("state.set", [REF, 1, {"ifVersion": 2, "key": "x"}], {**REF, "value": 1, "ifVersion": 2}),
        ("clock.sleep", [5, {}], {"ms": 5}),
        ("http.fetch", ["u", {"method": "PUT"}], {"url": "u", "init": {"method": "PUT"}}),
        ("env.set", ["A"], {"name": "A"}),
        ("ui.log", ["hi"], {"text": "hi", "to": "transcript"}),
        ("ui.status", [None], {}),
        ("command.run", [{"command": "go"}], {"command": "go", "args": ""}),
        ("tool.call", [{"tool": "T", "x": None, "agentId": "a"}], {"tool": "T", "x": None}),
        ("tool.check", [{"tool": "T", "input": 1, "isReadOnly": True}], {"tool": "T", "input": 1}),
        ("prompt.submit", [{"text": "a", "origin": {}}], {"text": "a", "wait": False}),
        ("session.send", [{"to": {"agentId": "a"}, "text": ""}], {"to": "a", "text": ""}),
        (
            "model.complete",
            [{"model": "m", "prompt": BLOCKS}],
            {"model": "m", "prompt": "ab", "promptBlocks": BLOCKS},
        ),
        ("shop.price", [], {}),
        ("shop.price", [{"sku": None}], {"sku": None}),
    ],
)
def test_arguments_fold_into_an_event(name, arguments, e):
    assert fold(name, arguments) == e


@pytest.mark.parametrize(
    ("name", "arguments", "why"),
    [
        ("fs.read", [], r"\$\.fs\.read: path is missing"),
        ("fs.read", ["a", {"as": "json"}], "as must be 'text' or 'bytes'"),
        ("fs.read", ["a", "utf8"], "options must be an object"),
        ("state.set", [REF], "value is missing"),
        ("clock.after", [-1], "negative"),
        ("clock.sleep", [True], "ms must be a number"),
        ("process.run", ["ls -l"], "argv must be an array of strings"),
        ("model.classify", ["t", ["one"]], "at least 2"),
        ("tool.register", [{"name": "t"}], "description is missing"),
        ("prompt.submit", [{"text": "/clear"}], "command.run"),
        ("ui.ask", ["?", list("abcde")], "at most 4"),
        ("shop.price", [{}, {}], "one argument"),
        ("shop.price", ["sku"], "must be an object"),
    ],
)
def test_bad_arguments_are_named(name, arguments, why):
    with pytest.raises(InvalidShape, match=why):
        fold(name, arguments)


@pytest.mark.parametrize(
    ("rest", "labels", "header"),
    [
        ([], ["Yes", "No"], "Plugin"),
        ([["Yes"]], ["Yes", "No"], "Plugin"),
        ([{"options": ["Go"], "header": "A very long header"}], ["Go", "Yes"], "A very long "),
        ([["A", "B", "C"], {"header": "Pick"}], ["A", "B", "C"], "Pick"),
    ],
)
def test_a_question_is_a_tool_call(rest, labels, header):
    e = fold("ui.ask", ["Well?", *rest])
    [question] = e["questions"]
    assert (CALLS["ui.ask"].event, e["tool"]) == ("tool.call", "AskUserQuestion")
    assert (question["question"], question["header"]) == ("Well?", header)
    assert [option["label"] for option in question["options"]] == labels


def test_defaults_are_not_shared_between_calls():
    tool = {"name": "t", "description": ""}
    fold("tool.register", [tool])["inputSchema"]["type"] = "spoilt"
    assert fold("tool.register", [tool])["inputSchema"] == {"type": "object"}


def test_every_op_can_be_called():
    assert {name for name, event in EVENTS.items() if event.op} <= CALLS.keys()


KEYS = st.sampled_from(["text", "to", "prompt", "options", "header", "path", "key"])
VALUES = st.recursive(
    st.sampled_from([None, True, -1, "", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=3))
def test_any_arguments_fold_or_are_refused(arguments):
    for name in CALLS:
        with suppress(InvalidShape):
            assert isinstance(fold(name, arguments), dict)
