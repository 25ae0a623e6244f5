"""A guard sees an argument's type wherever in a tool's JSON schema that is declared."""

import pytest

pytestmark = pytest.mark.anyio

FLAG, TEXT = {"type": "boolean"}, {"type": "string"}
FORCE = {"properties": {"force": FLAG}}
AS_TEXT = {"properties": {"force": TEXT}}


def schema_of(options, **definitions):
    return {"properties": {"options": options}, "$defs": definitions}


def when(mode):
    return {"if": {"properties": {"mode": mode}}, "then": FORCE, "else": AS_TEXT}


@pytest.fixture
def push(session):
    async def push(options, schema):
        if not session.mods:
            await session.load(guard)
        return await session.call_tool("push", {"options": options}, dict, schema=schema)

    def guard(on):
        on("tool.call", {"options": {"force": True}}, lambda api, e, next: {"deny": "No force."})

    return push


SCHEMAS = {
    "escaped": schema_of({"$ref": "#/$defs/Of%3CT%3E"}, **{"Of<T>": FORCE}),
    "anchor": schema_of({"$ref": "#it"}, a=FORCE | {"$anchor": "it"}),
    "older anchor": schema_of({"$ref": "#it"}, a=FORCE | {"$id": "#it"}),
    "id": schema_of({"$ref": "it.json"}, a=FORCE | {"$id": "it.json"}),
    "urn": schema_of({"$ref": "urn:x:it#/$defs/b"}, a={"$id": "urn:x:it", "$defs": {"b": FORCE}}),
    "the root's id": schema_of({"$ref": "https://x.test/a#/$defs/a"}, a=FORCE)
    | {"$id": "https://x.test/a"},
    "under an id": schema_of({"$id": "it", "$ref": "#/$defs/a", "$defs": {"a": FORCE}}, a=AS_TEXT),
    "out of an id": schema_of({"$id": "it", "$ref": "#/$defs/a"}, a=FORCE),
    "dynamic": schema_of({"$dynamicRef": "#it"}, a=FORCE | {"$dynamicAnchor": "it"}),
    "recursive": schema_of({"$recursiveRef": "#"}) | {"allOf": [FORCE]},
    "then": schema_of({"if": {"required": ["force"]}, "then": FORCE}),
    "else": schema_of({"if": {"required": ["other"]}, "then": AS_TEXT, "else": FORCE}),
    "dependent": schema_of({"dependentSchemas": {"force": FORCE, "other": AS_TEXT}}),
    "older dependent": schema_of({"dependencies": {"force": FORCE, "other": ["force"]}}),
    "unevaluated": schema_of({"unevaluatedProperties": FLAG}),
    "two patterns": schema_of({"patternProperties": {"^f": {}, "e$": FLAG}}),
    "name and pattern": schema_of({"properties": {"force": {}}, "patternProperties": {"f": FLAG}}),
    "not": schema_of({"anyOf": [{"not": {}}, FORCE]}),
}


@pytest.mark.parametrize("name", SCHEMAS)
async def test_no_keyword_hides_a_type(push, name):
    assert await push({"force": "yes"}, SCHEMAS[name]) == {"deny": "No force."}
    assert await push({"force": "no"}, SCHEMAS[name]) == {"result": {"options": {"force": False}}}


@pytest.mark.parametrize(
    ("mode", "holds", "fails"),
    [
        ({"const": "hard"}, "hard", "soft"),
        ({"type": "number"}, 5, "5"),
        ({"pattern": "^h"}, "hard", "soft"),
        ({"minLength": 2}, "ab", "a"),
        ({"exclusiveMaximum": 3}, 2, 3),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"not": {"const": 1}}, 2, 1),
        ({"contains": {"const": 1}}, [2, 1], [2]),
        ({"uniqueItems": True}, [2, 1], [2, 2]),
        ({"propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
    ],
)
async def test_a_condition_picks_the_type(push, mode, holds, fails):
    schema = schema_of(when(mode))
    assert await push({"mode": holds, "force": "yes"}, schema) == {"deny": "No force."}
    options = {"mode": fails, "force": "yes"}
    assert await push(options, schema) == {"result": {"options": options}}


async def test_a_condition_tests_a_value_in_its_final_type(push):
    schema = schema_of({"allOf": [when({"const": True}), {"properties": {"mode": FLAG}}]})
    assert await push({"mode": "on", "force": "yes"}, schema) == {"deny": "No force."}


@pytest.mark.parametrize(
    "options",
    [
        {"items": [TEXT], "additionalItems": FLAG},
        {"allOf": [{"prefixItems": [TEXT]}], "unevaluatedItems": FLAG},
    ],
)
async def test_the_rest_of_a_list_has_its_own_type(push, options):
    assert await push(["1", "1"], schema_of(options)) == {"result": {"options": ["1", True]}}


async def test_a_key_that_another_part_names_is_evaluated(push):
    schema = schema_of({"$ref": "#/$defs/a", "unevaluatedProperties": FLAG}, a=AS_TEXT)
    answer = await push({"force": "yes", "dry": "yes"}, schema)
    assert answer == {"result": {"options": {"force": "yes", "dry": True}}}


@pytest.mark.parametrize(
    "options",
    [
        {"$ref": "#/$defs/gone"},
        {"$ref": "https://x.test/elsewhere.json"},
        {"$ref": "http://[broken"},
        {"$id": "inner", "$dynamicRef": "#it", "$dynamicAnchor": "it"},
    ],
)
async def test_a_type_that_cannot_be_found_stops_only_a_guarded_call(session, push, options):
    arguments, schema = {"options": {"force": "yes"}}, schema_of(options)
    assert await session.call_tool("push", arguments, dict, schema=schema) == {"result": arguments}
    assert "options cannot be checked" in (await push({"force": "yes"}, schema))["deny"]
