import copy
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modhost_abi.events.catalogue import EVENTS, suggest
from modhost_abi.events.event import Event, custom, op
from modhost_abi.events.shapes import check_event, check_result, check_rewrite, is_refusal, refusal
from modhost_abi.values import InvalidShape

CALL = {"tool": "Bash", "tool_use_id": "1", "command": "ls"}
PLUGIN = {"name": "a", "provides": {"commands": ["x", "y"], "bin": ["z"]}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "secret"}
ROW = {"message": {"role": "user", "content": [RESULT]}}
ALL = [*EVENTS.values(), op("shop.price"), custom("order.place", gate=True, pinned=["id"])]


def section(id, scope):
    return {"id": id, "text": "", "scope": scope}


def test_events_travel_as_msgpack():
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(ALL), type=list[Event]) == ALL


def test_every_gate_has_a_refusal_that_is_a_valid_result():
    for event in (event for event in ALL if event.gate):
        refused = refusal(event, "no")
        assert check_result(event, refused, None) is refused
        assert is_refusal(event, refused)
        assert not is_refusal(event, {})
        assert not event.feeds_model


def test_a_misspelt_name_gets_a_suggestion():
    assert suggest("tool.cal") == "tool.call"
    assert suggest("order.ship") is None


def test_an_event_may_lack_fields_but_not_mistype_them():
    check_event(EVENTS["command.run"], {"command": "go"})
    with pytest.raises(InvalidShape, match=r"command\.run: args must be a string, not a number"):
        check_event(EVENTS["command.run"], {"args": 7})
    with pytest.raises(InvalidShape, match="must be an object"):
        check_event(EVENTS["command.run"], [])


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("tool.call", CALL, {**CALL, "command": "pwd", "extra": 1}),
        ("command.run", {"command": "go"}, {"command": "go", "args": "a"}),
        ("plugin.register", PLUGIN, {**PLUGIN, "provides": {"commands": ["y"], "bin": ["z"]}}),
        (
            "session.append",
            ROW,
            {"message": {"role": "user", "content": [RESULT | {"content": ""}]}},
        ),
    ],
)
def test_allowed_rewrites(name, before, after):
    assert check_rewrite(EVENTS[name], before, after) is after


@pytest.mark.parametrize(
    ("name", "before", "change", "why"),
    [
        ("tool.call", CALL, {"tool": "Read"}, "a changed tool,"),
        ("tool.call", CALL, {"agentId": "a"}, "an added agentId"),
        ("tool.run", CALL, {"command": "pwd"}, "a changed command"),
        ("tool.run", CALL, {"extra": {}}, "an added extra"),
        ("tool.check", {"input": {"n": [1]}}, {"input": {"n": [True]}}, "a changed input"),
        ("prompt.submit", {"origin": {}}, {"origin": ...}, "no origin, which is pinned"),
        ("prompt.submit", {"text": ""}, {"text": ...}, "no text, which is required"),
        ("prompt.submit", {"text": ""}, {"text": None}, "text must be a string"),
        ("plugin.register", PLUGIN, {"provides": {"commands": ["w"], "bin": ["z"]}}, "removed"),
        ("plugin.register", PLUGIN, {"provides": {"commands": []}}, "provides.bin"),
        ("session.append", ROW, {"message": {"role": "assistant"}}, "message.role"),
        ("session.append", ROW, {"message": {"role": "user", "content": []}}, "block"),
    ],
)
def test_refused_rewrites(name, before, change, why):
    after = {key: value for key, value in (before | change).items() if value is not ...}
    with pytest.raises(InvalidShape, match=why):
        check_rewrite(EVENTS[name], before, after)


@pytest.mark.parametrize("name", ["tool.call", "tool.run"])
def test_an_omitted_agent_is_put_back(name):
    before, after = {**CALL, "agentId": "a"}, dict(CALL)
    assert check_rewrite(EVENTS[name], before, after) == before
    assert after == CALL


@pytest.mark.parametrize(
    ("name", "result", "below"),
    [
        ("tool.call", {"result": None, "context": ["b", "a"]}, {"result": 1, "context": ["a"]}),
        ("tool.call", {"deny": "no"}, {"result": 1, "context": ["a"]}),
        ("command.run", {}, None),
        ("command.run", {"text": "x" * 5000, "exitCode": 1}, None),
        ("fs.write", {"value": None, "isAbsent": True}, None),
        ("session.start", {"odd": 1}, {"odd": 1}),
        ("engine.create", {"review": {"open": 1}, "failure": {"count": 2}}, {}),
        ("vcs.list", [], None),
    ],
)
def test_allowed_results(name, result, below):
    assert check_result(EVENTS[name], result, below) is result


@pytest.mark.parametrize(
    ("name", "result", "why"),
    [
        ("tool.call", None, "no result"),
        ("tool.call", {}, "neither { result } nor { deny }"),
        ("tool.call", {"result": 1, "deny": "no"}, "both"),
        ("tool.call", {"deny": True}, "deny must be a string"),
        ("tool.call", {"result": 1}, "came from below"),
        ("tool.call", {"result": 1, "context": ["kept", ""]}, "empty entry"),
        ("tool.check", {"decision": "maybe"}, "'allow' or 'ask' or 'deny'"),
        ("fs.read", "text", "not a result object"),
        ("fs.read", {"text": ""}, "neither { value } nor { deny }"),
        ("command.run", {"exitCode": 256}, "0 to 255"),
        ("plugin.register", {"allow": False}, "allow must be true"),
        ("turn.start", {}, "turnId is missing"),
        (
            "prompt.compose",
            {"sections": [section("a", "session"), section("b", "shared")]},
            "after",
        ),
        ("prompt.compose", {"sections": [section("a", "shared")] * 2}, "two sections"),
        ("classic.PreToolUse", {"allow": True, "deny": "no"}, "more than one"),
        ("ui.render", {"type": "Marquee"}, "not an element"),
    ],
)
def test_refused_results(name, result, why):
    with pytest.raises(InvalidShape, match=why):
        check_result(EVENTS[name], result, {"result": 0, "context": ["kept"]})


def test_only_the_host_writes_its_fields():
    event = EVENTS["tool.check"]
    denied, allowed = {"decision": "deny"}, {"decision": "allow"}
    below = {**denied, "plugin": "guard", "failure": {"mod": "guard"}}
    forged = {"plugin": "me", "ceiling": "none", "failure": {"mod": "rival"}}
    assert check_result(event, denied | forged, None) == denied
    assert check_result(event, denied | forged, below) == below
    assert check_result(event, below | allowed, below) == {**allowed, "plugin": "guard"}
    assert check_result(custom("order.place"), {"by": "Ada", "failure": 1}, None) == {"by": "Ada"}


def test_a_long_reason_is_cut():
    assert check_result(EVENTS["prompt.submit"], {"drop": "x" * 5000}, None) == {"drop": "x" * 4096}


NAMES = "type text id scope role content props children context sections blocks result deny message"
KEYS = st.sampled_from([*NAMES.split(), "provides", "bin", "exitCode", "failure", "agentId"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, "", "Box", "Link", "shared"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=3)


@settings(derandomize=True, deadline=None)
@given(OBJECTS, OBJECTS)
def test_checks_raise_only_invalid_shape_and_change_nothing(first, second):
    kept = copy.deepcopy([first, second])
    for event in ALL:
        with suppress(InvalidShape):
            check_event(event, first)
            check_rewrite(event, first, second)
        with suppress(InvalidShape):
            check_result(event, second, first)
    assert [first, second] == kept
