"""What a mod may register as a tool."""

import pytest

from modhost import LoadError
from support.probes import Rejected

pytestmark = pytest.mark.anyio


def taking(**properties):
    return {"type": "object", "properties": properties}


def doubling(times):
    ref = "#/$defs/d{}".format
    defs = {f"d{n}": taking(a={"$ref": ref(n + 1)}, b={"$ref": ref(n + 1)}) for n in range(times)}
    return taking(a={"$ref": ref(0)}) | {"$defs": defs | {f"d{times}": {"type": "string"}}}


@pytest.fixture
async def register(session, probe):
    call = await probe(session, "tool.register")
    return lambda name="t", **more: call("tool.register", {"name": name, "description": ""} | more)


async def test_a_name_fits_the_models_apis_with_its_prefix(session, register):
    longest = "x" * (64 - len("mcp__probe__"))
    assert await register(longest) == {"tool": f"mcp__probe__{longest}"}
    for name, why in [(longest + "x", "65 characters"), ("a b", "only ASCII"), ("", "only ASCII")]:
        with pytest.raises(Rejected, match=why):
            await register(name)
    assert len(session.tools) == 1


async def test_the_mods_name_is_part_of_its_tools(session, mod):
    hooks = """
    @on("session.start")
    async def start(api, e, next):
        await api.tool.register({"name": "t", "description": ""})
        return await next(e)
    """
    with pytest.raises(LoadError, match="rename the tool or the mod"):
        await mod(session, "café", hooks)


async def test_a_schema_that_would_fail_every_request_is_refused(session, register):
    for schema, why in [
        ({"type": "array"}, "must be"),
        ({"anyOf": [taking()]}, "must be"),
        ({"properties": []}, "not JSON Schema"),
        (taking(a="string"), "not JSON Schema"),
        (taking(a={"type": "str"}), r"inputSchema\.a is not JSON Schema"),
        (taking(a={"type": "string", "required": True}), "required"),
        (taking(a={"type": "array", "items": {"minLength": "1"}}), r"inputSchema\.a\.items"),
        (taking(a={"anyOf": [{"enum": []}]}), "enum"),
        (taking() | {"required": ["a", "a"]}, "twice"),
        (taking(**{"a b": {}}), "an argument's name"),
        (taking(a={"$ref": "#/$defs/missing"}), "must lead to a part"),
        (taking(a={"$ref": "other.json"}), "must lead to a part"),
        (taking(a={"$ref": "#/properties/a"}), "none may lead to itself"),
        (doubling(11), "2,000 parts"),
    ]:
        with pytest.raises(Rejected, match=why):
            await register(inputSchema=schema)
    assert session.tools == []


async def test_a_sound_schema_is_kept(session, register):
    choice = {"anyOf": [{"type": ["string", "null"], "x-hint": 1}, {"const": 1.5}], "default": None}
    for schema in {}, doubling(3), taking(type=choice) | {"additionalProperties": False}:
        await register(inputSchema=schema)
        assert session.tools[0].details["inputSchema"] == schema
    await register(inputSchema=taking(a={"type": "array"}))
    assert session.tools[0].details["inputSchema"] == taking(a={"type": "array", "items": {}})
