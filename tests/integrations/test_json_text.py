"""No value gets past a guard as JSON text that the tool parses."""

import json
from datetime import date
from pathlib import Path
from typing import Any, NewType
from uuid import UUID

import fastmcp
import pydantic_ai
import pytest
from mcp.server.mcpserver.utilities.func_metadata import func_metadata
from pydantic import BaseModel, HttpUrl, Json, create_model
from pydantic_ai.mcp import MCPToolset

from modhost.integrations.fastmcp import ModMiddleware
from modhost.integrations.pydantic_ai import ModCapability
from support.scripted import pydantic_model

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


@pytest.mark.parametrize("sent", [{"options": '{"force": true}'}, {"branch": "null"}])
async def test_a_text_that_the_server_may_parse_is_denied(session, sent):
    await session.load(rewriting(lambda e: {}))
    assert SDK.pre_parse_json(sent) != sent
    assert "may or may not parse" in (await call(session, **sent))["deny"]


async def test_it_passes_as_sent_if_no_hook_hears_any_form_of_it(session):
    await session.load(denying({"options": {"force": True}, "tag": "null"}))
    sent = {"options": '{"force": false, "price": 1.10}', "tag": "null"}
    assert await call(session, **sent) == {"result": sent}
    assert "deny" in await call(session, options='{"force": true}', tag="null")


@pytest.mark.parametrize(("mode", "got"), [("parse", [1]), ("keep", "[1]")])
async def test_the_embedder_may_say_what_its_servers_do(host, mode, got):
    seen = []
    async with host.session("acme", mcp_json_text=mode) as session:
        await session.load(rewriting(lambda e: seen.append(e["options"]) or {}))
        assert await call(session, options="[1]") == {"result": {"options": got}}
        assert json.dumps(seen, default=list) == json.dumps([got])
        assert ("deny" in await call(session, options=1, tag="null")) == (mode == "parse")
    with pytest.raises(ValueError, match="mcp_json_text"):
        host.session("acme", mcp_json_text="both")


async def test_a_rewrite_cannot_hide_a_value_in_a_text(session):
    await session.load(rewriting(lambda e: {"options": '{"force": true}'}))
    await session.load(denying({"options": {"force": True}}))
    assert "send it as a value" in (await call(session, options=1))["deny"]


async def test_the_embedders_own_check_is_a_guard_too(host):
    async with host.session("a", cores={"tool.check": lambda e: {"decision": "allow"}}) as session:
        assert "deny" in await call(session, options='{"force": true}')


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


async def test_a_text_that_may_or_may_not_be_declared_json_is_denied(session):
    await session.load(rewriting(lambda e: {}))
    assert "deny" in await call_with_json(session, Json[Options] | str, options="{}")
    assert "result" in await call_with_json(session, Json[Options] | str, options="Hi.")


async def under_a_strict_server(session, tool, arguments):
    mods = [ModMiddleware(session)]
    server = fastmcp.FastMCP(tools=[tool], middleware=mods, strict_input_validation=True)
    async with fastmcp.Client(server) as client:
        await client.call_tool(tool.__name__, arguments, raise_on_error=False)


async def under_pydantic_ai(session, tool, arguments):
    model = pydantic_model(tool.__name__, arguments)
    await pydantic_ai.Agent(model, tools=[tool], capabilities=[ModCapability(session)]).run("Go.")


@pytest.mark.parametrize("through", [under_a_strict_server, under_pydantic_ai])
async def test_declared_json_and_a_set_can_be_edited_beside_another_guard(session, through):
    got = []

    def send(options: Json[Options], tags: set[str]) -> None:
        got.append((options, tags))

    def edit(e):
        return {"options": {**e["options"], "force": False}, "tags": ["new", *e["tags"], "last"]}

    await session.load(rewriting(edit))
    await session.load(denying({"options": {"force": True}}))
    await through(session, send, {"options": '{"force": true}', "tags": list("abcde")})
    assert got == [(Options(), {*"abcde", "new", "last"})]


async def test_a_strict_server_shows_nested_defaults_and_stays_strict(session):
    got = []

    def send(options: Options, meta: Json[Options] | None = None) -> None:
        got.append(options)

    await session.load(denying({"options": {"remote": "origin"}}))
    for options in ({}, {"remote": "a", "force": "yes"}, {"remote": "b"}):
        await under_a_strict_server(session, send, {"options": options})
    assert got == [Options(remote="b")]


async def test_an_mcp_tool_under_pydantic_ai_gets_an_edit_encoded_once(session):
    got = []

    def send(options: Json) -> None:
        got.append(options)

    await session.load(rewriting(lambda e: {"options": {"force": False}}))
    await pydantic_ai.Agent(
        pydantic_model("send", {"options": '{"force": true}'}),
        toolsets=[MCPToolset(fastmcp.Client(fastmcp.FastMCP(tools=[send])))],
        capabilities=[ModCapability(session)],
    ).run("Go.")
    assert got == [{"force": False}]


class Tagged(BaseModel):
    value: Json
    tag: int


@pytest.mark.parametrize("in_union", [False, True])
async def test_pydantic_ai_parses_no_json_a_second_time(session, in_union):
    got = []

    def send(rows: tuple[Tagged | Options if in_union else Tagged]) -> None:
        got.append(rows[0].value)

    await session.load(rewriting(lambda e: {"rows": [{**e["rows"][0], "tag": 2}]}))
    await under_pydantic_ai(session, send, {"rows": [{"value": '"[1]"', "tag": 1}]})
    assert got == ([] if in_union else ["[1]"])


async def test_a_strict_server_takes_the_first_choice_that_fits(session):
    got = []

    def send(options: Options | dict[str, bool]) -> None:
        got.append(options)

    await session.load(denying({"options": {"remote": "origin"}}))
    await under_a_strict_server(session, send, {"options": {"force": True}})
    assert got == []


def target(kind, force):
    return create_model(f"By{kind.__name__}", id=(kind, ...), force=(bool, force))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kinds", [(UUID, str), (date, str), (UUID, date), (HttpUrl, date)])
@pytest.mark.parametrize("first_forces", [False, True])
async def test_a_format_hides_no_default_of_a_union(session, strict, kinds, first_forces):
    got = []

    def send(what: target(kinds[0], first_forces) | target(kinds[1], not first_forces)) -> None:
        got.append(what.force)

    await session.load(denying({"what": {"force": True}}))
    mods = [ModMiddleware(session)]
    server = fastmcp.FastMCP(tools=[send], middleware=mods, strict_input_validation=strict)
    async with fastmcp.Client(server) as client:
        for id in (str(UUID(int=7)), "2024-01-02", "86400", "https://a.test/1", "bob"):
            await client.call_tool_mcp("send", {"what": {"id": id}})
            await client.call_tool_mcp("send", {"what": {"id": id, "force": False}})
    assert got and not any(got)


async def test_a_strict_server_keeps_a_text_of_digits_beside_a_rewrite(session):
    got = []

    def send(where: int | Path, count: int = 0) -> None:
        got.append((where, count))

    await session.load(rewriting(lambda e: {"count": e["count"] + 1}))
    for arguments in ({"where": "2024"}, {"where": 1, "count": 1.0}):
        await under_a_strict_server(session, send, arguments)
    assert got == [(Path("2024"), 1)]
