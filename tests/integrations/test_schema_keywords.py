"""A guard sees an argument's type wherever in a tool's JSON schema that is declared."""

import random
from typing import Any, Literal
from unittest.mock import ANY

import pytest
from pydantic import ValidationError, create_model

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
    async def push(options, schema, **settings):
        if not session.mods:
            await session.load(guard)
        return await session.call_tool(
            "push", {"options": options}, dict, schema=schema, **settings
        )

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
    "a parent that lists its children": schema_of(
        {"$ref": "#/$defs/pet"},
        pet={"oneOf": [{"$ref": "#/$defs/cat"}]},
        cat={"allOf": [{"$ref": "#/$defs/pet"}, FORCE]},
    ),
    "capitals": schema_of({"type": "OBJECT", "properties": {"force": {"type": "BOOLEAN"}}}),
    "Python's names": schema_of({"type": "dict", "properties": {"force": {"type": "bool"}}}),
    "malformed": schema_of(FORCE | {"required": [["a"]], "patternProperties": {"(": {}}}),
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
        ({"pattern": r"^\p{Lu}"}, "Él", "él"),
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


async def test_a_choice_that_does_not_fit_hides_no_fault_of_one_that_does(push):
    by_path = {"properties": {"path": TEXT, "force": FLAG}}
    for other in ({"properties": {"id": TEXT}, "required": ["id"]}, {"not": {}}, False):
        schema = schema_of({"anyOf": [other, by_path]})
        answer = await push({"path": "a", "Path": "a", "force": "yes"}, schema)
        assert "differs only in case" in answer["deny"]
        assert "valid boolean" in (await push({"path": "a", "force": "banana"}, schema))["deny"]


@pytest.mark.parametrize("field", [{}, {"anyOf": [TEXT, FORCE | {"type": "object"}]}])
async def test_json_text_is_denied_only_for_an_mcp_server(push, field):
    schema, text = schema_of(field), ' {"force": true, "other": 1}'
    assert await push(text, schema) == {"result": {"options": text}}
    assert await push(text, schema, mcp=True) == {"deny": ANY}


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ({}, "{force}"),
        ({}, "5"),
        ({}, '{"force": false, "price": 1.10}'),
        ({"type": ["string", "number", "null"]}, "null"),
        ({"anyOf": [TEXT | {"format": "textarea"}, {"type": "null"}]}, "null"),
        (TEXT, '{"force": true}'),
        ({"type": ["string", "null"]}, "null"),
        ({"anyOf": [{"$ref": "#/$defs/text"}, {"type": "null"}]}, "null"),
        ({"anyOf": [TEXT, {"type": "array"}]}, '{"force": true}'),
    ],
)
async def test_an_mcp_server_gets_a_text_that_no_guard_minds_as_it_was_sent(push, field, text):
    assert await push(text, schema_of(field, text=TEXT), mcp=True) == {"result": {"options": text}}


async def test_a_value_whose_new_types_suit_another_choice_is_denied(push):
    model = {"type": "object", "properties": {"quiet": FLAG}}
    schema = schema_of({"anyOf": [model, {"type": "object", "additionalProperties": FLAG}]})
    assert "two of its types" in (await push({"quiet": "yes", "other": False}, schema))["deny"]
    assert await push({"quiet": True}, schema) == {"result": {"options": {"quiet": True}}}


@pytest.mark.parametrize(
    "field", [{"$ref": "#/$defs/on"}, {"anyOf": [{"$ref": "#/$defs/on"}, {"type": "null"}]}]
)
async def test_a_guard_sees_a_default_behind_a_reference(push, field):
    schema = schema_of({"properties": {"force": field}}, on=FLAG | {"default": True})
    assert await push({}, schema) == {"deny": "No force."}


async def test_a_default_meets_no_condition(push):
    conditions = {"if": {"required": ["mode"]}, "then": FORCE, "dependentSchemas": {"mode": FORCE}}
    schema = schema_of({"properties": {"mode": {"default": "hard"}}} | conditions)
    assert await push({"force": "007"}, schema) == {"result": {"options": {"force": "007"}}}


@pytest.mark.parametrize("keyword", ["anyOf", "allOf"])
async def test_a_deep_value_of_a_recursive_schema_is_read(push, keyword):
    """Reading each level once for each part would never end."""
    parts = [{"properties": {"of": {"$ref": "#/$defs/it"}, "force": FLAG}} for _ in range(3)]
    sent, typed = {"force": "no"}, {"force": False}
    for _ in range(40):
        sent, typed = {"of": sent}, {"of": typed}
    answer = await push(sent, schema_of({"$ref": "#/$defs/it"}, it={keyword: parts}))
    assert answer == {"result": {"options": typed}}


async def test_a_pattern_that_backtracks_without_end_stops_the_call(push):
    schema = schema_of({"anyOf": [TEXT | {"pattern": "^(a|aa)+$"}, FLAG]})
    assert "takes too long" in (await push("a" * 200 + "!", schema))["deny"]


def random_type(chance, depth):
    draw = chance.random()
    if not depth or draw < 0.25:
        return chance.choice([int, str, bool, float, Literal[1, 2], bool | None, Any])
    if draw < 0.4:
        return dict[str, random_type(chance, depth - 1)]
    if draw < 0.6:
        return random_type(chance, depth - 1) | random_type(chance, depth - 1)
    fields = {
        name: (random_type(chance, depth - 1), ...) if chance.random() < 0.5 else (bool, True)
        for name in chance.sample("abc", chance.randint(1, 3))
    }
    return create_model(f"Model{chance.getrandbits(32)}", **fields)


def random_value(chance, depth):
    if depth and chance.random() < 0.7:
        names = chance.sample("abc", chance.randint(0, 3))
        return {name: random_value(chance, depth - 1) for name in names}
    return chance.choice(["5", "true", "a", "yes", "1", 1, 0, True, False, None, 1.5])


def true_paths(value):
    if not isinstance(value, dict):
        return {()} if value is True else set()
    return {(key, *path) for key, part in value.items() for path in true_paths(part)}


async def test_a_guard_sees_every_true_that_pydantic_finds_in_a_union(session):
    seen, checked = [], 0

    async def watch(api, e, next):
        seen.append(e["x"])
        return await next(e)

    await session.load(lambda on: on("tool.call")(watch))
    for seed in range(150):
        chance = random.Random(seed)
        model = create_model("Arguments", x=(random_type(chance, 2) | random_type(chance, 2), ...))
        schema = model.model_json_schema()
        for _ in range(20):
            sent = {"x": random_value(chance, chance.randint(1, 2))}
            answer = await session.call_tool("t", sent, dict, schema=schema)
            try:
                got = model.model_validate(answer.get("result")).model_dump(warnings=False)
            except ValidationError:
                continue
            assert true_paths(got["x"]) <= true_paths(seen[-1]), (seed, sent)
            checked += 1
    assert checked > 500


async def test_json_text_with_endless_values_is_not_parsed(push):
    text = str([[]] * 100_000)
    assert "valid array" in (await push(text, schema_of({"type": "array"})))["deny"]
    either = schema_of({"anyOf": [TEXT, {"type": "array"}]})
    assert "too long" in (await push(text, either, mcp=True))["deny"]
    assert "result" in await push(text, schema_of({"anyOf": [TEXT, {"type": "null"}]}))


async def test_a_value_that_two_models_read_alike_gets_its_type(push):
    model = {"type": "object", "properties": {"id": {"type": "integer"}}}
    schema = schema_of(
        {"anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}]}, a=model, b=model | {}
    )
    assert await push({"id": "1"}, schema) == {"result": {"options": {"id": 1}}}


async def test_a_uuid_or_a_moment_of_digits_stays_a_text(push):
    schema = schema_of({"anyOf": [TEXT | {"format": "uuid"}, {"type": "integer"}]})
    assert await push("1" * 32, schema) == {"result": {"options": "1" * 32}}
    assert await push("1", schema) == {"result": {"options": 1}}
    schema = schema_of({"anyOf": [TEXT | {"format": "date-time"}, {"type": "integer"}]})
    assert await push("1700000000", schema) == {"result": {"options": "1700000000"}}


async def test_a_key_in_another_case_does_not_hide_the_choice_that_the_tool_takes(push):
    forced = {"properties": {"force": FLAG | {"default": True}}}
    schema = schema_of({"anyOf": [forced, {"properties": {"quiet": FLAG}}]})
    assert "deny" in await push({"Force": False}, schema)
