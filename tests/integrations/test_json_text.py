"""A guard sees the value of a JSON text that a tool may parse, and the tool still gets the text."""

import json
from typing import Any, NewType

import pytest
from mcp.server.mcpserver.utilities.func_metadata import func_metadata
from pydantic import BaseModel, Json, create_model

pytestmark = pytest.mark.anyio

Branch = NewType("Branch", str)


class Options(BaseModel):
    force: bool = False
    remote: str = "origin"


def push(options: Any = None, branch: Branch | None = None, tag: str | None = None, dry=False):
    """Only its schema is used."""


SDK = func_metadata(push)
SCHEMA = SDK.arg_model.model_json_schema()


async def call(session, **arguments):
    return await session.call_tool("push", arguments, dict, schema=SCHEMA, mcp=True)


def denying(matcher):
    def guard(on):
        on("tool.call", matcher, lambda api, e, next: {"deny": "No."})

    return guard


def rewriting(change):
    def rewriter(on):
        on("tool.call", lambda api, e, next: next({**e, **change(e)}))

    return rewriter


async def test_a_guard_sees_a_null_that_is_parsed_beside_one_that_is_not(session):
    sent = {"branch": "null", "tag": "null"}
    await session.load(denying({"branch": None, "tag": "null"}))
    assert SDK.pre_parse_json(sent) == {"branch": None, "tag": "null"}
    assert await call(session, **sent) == {"deny": "No."}
    assert await call(session, branch="null") == {"result": {"branch": "null"}}


async def test_a_guard_on_the_text_sees_the_text(session):
    await session.load(denying({"options": '["a"]'}))
    assert await call(session, options='["a"]') == {"deny": "No."}


async def test_too_many_nulls_as_text_are_denied(session):
    await session.load(denying({"dry": True}))
    answer = await call(session, options="null", branch="null", tag="null")
    assert "write null without quotes" in answer["deny"]


async def test_the_tool_runs_once_and_its_result_passes_once(session, tmp_path):
    (mod := tmp_path / "note.py").write_text(
        "def register(on):\n"
        '    @on("tool.call")\n'
        "    async def note(api, e, next):\n"
        "        answer = await next(e)\n"
        '        return {"result": [answer["result"], await api.store.increment("results")]}\n'
    )
    await session.load(mod)
    runs = []
    answer = await session.call_tool(
        "push", {"options": "[1.10]"}, runs.append, schema=SCHEMA, mcp=True
    )
    assert (runs, answer) == ([{"options": "[1.10]"}], {"result": [None, 1]})


async def test_a_rewrite_that_holds_for_both_readings_passes(session):
    await session.load(rewriting(lambda e: {"tag": "v1"}))
    assert await call(session, options="[1]") == {"result": {"options": "[1]", "tag": "v1"}}


@pytest.mark.parametrize("change", [{"options": {"force": False}}, {"dry": True}])
async def test_a_text_does_not_escape_the_rewrite_of_its_value(session, change):
    await session.load(rewriting(lambda e: change if e["options"] == {"force": True} else {}))
    assert "send it as a value" in (await call(session, options='{"force": true}'))["deny"]


async def test_a_rewrite_cannot_hide_a_value_in_a_text(session):
    await session.load(rewriting(lambda e: {"options": '{"force": true}'}))
    await session.load(denying({"options": {"force": True}}))
    assert "send it as a value" in (await call(session, options=1))["deny"]


async def test_the_embedders_own_check_sees_the_value_too(host):
    def check(e):
        return {"decision": "deny" if e["input"]["options"] == {"force": True} else "allow"}

    async with host.session("checked", cores={"tool.check": check}) as session:
        assert "deny" in await call(session, options='{"force": true}')
        assert await call(session, options="{}") == {"result": {"options": "{}"}}


async def call_with_json(session, kind, **arguments):
    model = create_model("Arguments", options=(kind, None))
    return await session.call_tool("push", arguments, dict, schema=model.model_json_schema())


@pytest.mark.parametrize("kind", [Json[Options], Json[Options] | None, Json[dict[str, bool]]])
@pytest.mark.parametrize("text", ['{"force": true}', '{"force": "yes"}'])
async def test_a_guard_sees_the_value_of_a_text_that_is_declared_as_json(session, kind, text):
    await session.load(denying({"options": {"force": True}}))
    assert await call_with_json(session, kind, options=text) == {"deny": "No."}
    harmless = '{ "force" : false }'
    assert await call_with_json(session, kind, options=harmless) == {
        "result": {"options": harmless}
    }
    assert "deny" in await call_with_json(session, kind, options="{force")


async def test_an_edit_of_declared_json_reaches_the_tool_as_text(session):
    await session.load(rewriting(lambda e: {"options": [{**e["options"][0], "force": False}]}))
    answer = await call_with_json(session, list[Json[Options]], options=['{"force": true}'])
    assert list(map(json.loads, answer["result"]["options"])) == [{"force": False}]


async def test_a_rewrite_cannot_hide_a_value_in_declared_json(session):
    await session.load(rewriting(lambda e: {"options": '{"force": true}'}))
    await session.load(denying({"options": {"force": True}}))
    assert "deny" in await call_with_json(session, Json)


async def test_a_text_is_parsed_before_a_union_is_decided(session):
    await session.load(denying({"options": {"force": True}}))
    answer = await call_with_json(session, Options | dict[str, str], options='{"force": "yes"}')
    assert answer == {"result": {"options": {"force": "yes"}}}


async def test_every_form_of_a_call_has_one_id(session):
    ids = []
    await session.load(rewriting(lambda e: ids.append(e["tool_use_id"]) or {}))
    await call(session, options="[1]", tag="null")
    assert len(ids) == 3 and len(set(ids)) == 1
