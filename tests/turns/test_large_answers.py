"""What a mod's large answers make a turn keep, and an adapter build, has a bound."""

import json
from functools import partial

import anyio
import fastmcp
import pydantic_ai
import pytest
from fastmcp.tools import ToolResult
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, SecretStr
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from modhost import Host, LimitExceeded, Limits, LoadError
from modhost.integrations.fastmcp import ModMiddleware
from modhost.integrations.pydantic_ai import ModCapability
from modhost.tools import Shown, Tool
from support.drivers import DRIVERS
from support.scripted import pydantic_model

pytestmark = pytest.mark.anyio


def answering(event, result):
    async def hook(api, e, next):
        await next(e)
        return result

    return lambda on: on(event)(hook)


async def test_edits_past_a_tenants_share_are_forgotten_and_made_again():
    heard = []

    def wordy(on):
        @on("prompt.submit")
        async def submit(api, e, next):
            heard.append(e["text"])
            return await next({**e, "text": e["text"] * 100_000})

    async def review(prompts):
        async with host.session("acme") as session:
            await session.load(wordy)
            async with session.turn() as turn:
                for prompt in prompts:
                    assert await turn.review(prompt) == [prompt * 100_000]

    # A closed session gives its room back, even while another keeps the tenant known.
    async with Host(limits=Limits(tenant_state_bytes=1_000_000)) as host, host.session("acme"):
        await review("abcbca")
        await review("xyxy")
    assert "".join(heard) == "abcaxy"


@pytest.mark.parametrize(
    "chunks",
    [
        [{"kind": "text", "index": index, "text": "a"} for index in range(2000)],
        [
            {"kind": "tool", "index": 0, "id": "1", "name": "t"},
            {"kind": "input", "index": 0, "json": json.dumps({"rows": [[]] * 50_000})},
        ],
        [
            {"kind": "tool", "index": 0, "id": "1", "name": "t"},
            {"kind": "input", "index": 0, "json": json.dumps({"rows": [10**4000] * 50})},
        ],
        [{"kind": "tool", "index": index, "id": str(index), "name": "t"} for index in range(100)],
    ],
)
async def test_a_reply_takes_only_so_many_blocks_and_values(session, chunks):
    async def step(api, e, next):
        async for chunk in next(e):
            yield chunk
        for chunk in chunks:
            yield chunk

    await session.load(lambda on: on("turn.step")(step))
    async with session.turn() as turn:
        with pytest.raises(LimitExceeded):
            await turn.step(lambda e, emit: anyio.sleep(0))


async def test_a_description_grows_only_so_far(session):
    await session.load(answering("tool.describe", {"description": "x" * 100_000}))
    [tool] = await session.offer_tools([Tool("t", "Old.")])
    assert tool.description == "x" * (4 + 16_384)


ROWS = [{"type": "text", "text": "a"}] * 4000


@pytest.mark.parametrize("runs", [False, True])
async def test_a_result_that_grew_comes_as_text_only_on_request(session, runs):
    hook = answering("tool.call", {"result": ROWS})
    await session.load(hook if runs else lambda on: on("tool.call")(lambda *_: {"result": ROWS}))
    call = partial(session.call_tool, "t", {}, lambda _: [1])
    assert await call() == {"result": ROWS}
    assert json.loads((await call(on_large="text"))["result"]) == ROWS
    assert await call(on_large="deny") == {"result": ROWS}
    with pytest.raises(ValueError, match="on_large"):
        await call(on_large="cut")


async def test_no_text_takes_the_place_of_a_result_with_a_file(session):
    await session.load(answering("tool.call", {"result": ROWS}))
    output = [Shown(object(), {"kind": "file"})]
    answer = await session.call_tool("t", {}, lambda _: output, on_large="text")
    assert "Limits.added_values" in answer["deny"]


async def test_a_field_may_be_added_to_each_of_many_rows(session):
    rows = [{"id": place} for place in range(30_000)]
    marked = [row | {"seen": True} for row in rows]
    await session.load(answering("tool.call", {"result": marked}))
    for on_large in ("text", "deny"):
        answer = await session.call_tool("t", {}, lambda _: rows, on_large=on_large)
        assert answer == {"result": marked}


@pytest.mark.parametrize(("most", "runs"), [(10_000, 0), (20_000, 1)])
async def test_arguments_grow_only_as_far_as_the_limit(most, runs):
    async with Host(limits=Limits(added_values=most)) as host, host.session("acme") as session:
        await session.load(lambda on: on("tool.call")(lambda api, e, next: next({**e, "r": ROWS})))
        answer = await session.call_tool("t", {}, (got := []).append, on_large="text")
    assert (len(got), "deny" in answer) == (runs, not runs)


@pytest.mark.parametrize("name", DRIVERS)
async def test_no_framework_gets_a_rewrite_past_the_limit(session, name):
    await session.load(lambda on: on("tool.call")(lambda api, e, next: next({**e, "r": ROWS})))
    given = await DRIVERS[name](session, "push", {"force": False})
    assert ("Limits.added_values" in str(given.outcome)) == (name != "own loop")


async def test_too_many_blocks_in_a_result_become_one_text(session):
    await session.load(answering("history.result", {"result": ROWS}), name="old")
    await session.load(answering("tool.call", {"result": ROWS}), name="new")
    async with session.turn() as turn:
        [text], _ = await turn.review_result("1", "Hi.", old=True)
        answer = await session.call_tool("t", {}, lambda _: "Hi.", id="2")
        assert await turn.append_result("2", answer) == [json.dumps(ROWS)]
    assert json.loads(text) == ROWS

    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.tool(lambda: "Hi.", name="say", output_schema=None)
    async with fastmcp.Client(server) as client:
        [block] = (await client.call_tool("say")).content
    assert json.loads(block.text) == ROWS


async def test_a_list_in_place_of_an_object_is_an_error_result(session):
    await session.load(answering("tool.call", {"result": [1]}))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.tool(lambda: {"a": 1}, name="say", output_schema={"type": "object"})
    async with fastmcp.Client(server) as client:
        result = await client.call_tool_mcp("say", {})
    assert (result.is_error, result.content[0].text) == (True, "[1]")


@pytest.mark.parametrize("event", ["mcp.readResource", "mcp.tellClient"])
async def test_an_mcp_answer_grows_only_so_far_at_any_depth(session, event):
    await session.load(answering(event, {"result": {"contents": [{"_meta": {"a": ROWS}}]}}))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.resource("notes://a", name="a")(lambda: "Hi.")
    async with fastmcp.Client(server) as client:
        with pytest.raises(MCPError, match="added_values"):
            await client.list_resources()
            await client.read_resource("notes://a")


async def test_a_result_whose_edit_has_given_way_is_withheld():
    def redactor(on):
        @on("tool.call")
        async def redact(api, e, next):
            return {"result": (await next(e))["result"].replace("secret", "#")}

    async def review(session, id, **more):
        async with session.turn() as turn:
            return (await turn.review_result(id, "secret" + "." * 100_000, **more)).parts[0]

    limits = Limits(tenant_state_bytes=1_000_000)
    async with Host(limits=limits) as host, host.session("a") as idle, host.session("a") as busy:
        await idle.load(redactor)
        await busy.load(redactor)
        for session, id in ((idle, "1"), (idle, "2"), (busy, "3")):
            assert (await review(session, id, call=("read", {}))).startswith("#.")
        assert "withheld" in await review(idle, "1", old=True)
        assert (await review(idle, "2", old=True)).startswith("#.")
        assert (await review(busy, "3", old=True)).startswith("#.")


@pytest.mark.parametrize("event", ["history.result", "session.append"])
async def test_a_tools_own_long_list_takes_a_small_edit(session, event):
    def edited(value):
        return json.loads(json.dumps(value).replace("secret", "#"))

    async def redact(api, e, next):
        return edited(await next(edited(e)))

    await session.load(lambda on: on(event)(redact))
    async with session.turn() as turn:
        parts, _ = await turn.review_result("1", ["secret", *"a" * 8192], old=True)
    assert parts == ["#", *"a" * 8192]


async def test_a_text_has_all_pages_and_their_long_integers(session):
    async def join(api, e, next):
        pages = [(await next({**e, "page": page}))["result"] for page in range(2)]
        return {"result": pages[0] + pages[1] + [0] * e["more"]}

    await session.load(lambda on: on("tool.call")(join))
    pages = [[2**60, *range(19_999)], [2**61]]
    call = partial(session.call_tool, "t", run=lambda given: pages[given["page"]])
    assert await call({"more": 0}, on_large="deny") == {"result": pages[0] + pages[1]}
    text = (await call({"more": 50_000}, on_large="text"))["result"]
    assert json.loads(text)[:20_001] == pages[0] + pages[1]


async def test_no_text_shows_what_a_stored_result_hides(session):
    form = {"content": "[]", "artifact": "hidden"}
    await session.load(answering("history.result", {"result": form | {"content": ROWS[:2000]}}))
    output = Shown(None, form, lambda edited: [json.dumps(edited["content"])])
    async with session.turn() as turn:
        [text], _ = await turn.review_result("1", "[]", old=True, output=output)
    assert json.loads(text) == ROWS[:2000]


async def test_the_calls_that_mods_add_count_over_a_turn(session):
    async def step(api, e, next):
        for index in range(30):
            yield {"kind": "tool", "index": index, "id": str(index), "name": "t"}
        async for chunk in next(e):
            yield chunk

    await session.load(lambda on: on("turn.step")(step))
    async with session.turn() as turn:
        for _ in range(2):
            assert len((await turn.step(lambda e, emit: anyio.sleep(0))).calls) == 30
        with pytest.raises(LimitExceeded, match="added_values"):
            await turn.step(lambda e, emit: anyio.sleep(0))


async def test_a_row_grows_only_so_far_at_any_depth(session):
    def stuff(api, e, next):
        [block] = e["message"]["content"]
        return next({**e, "message": {**e["message"], "content": [{**block, "more": ROWS}]}})

    await session.load(lambda on: on("session.append")(stuff))
    async with session.turn() as turn:
        with pytest.raises(LimitExceeded, match="added_values"):
            await turn.submit("Hi.")


async def test_the_results_of_a_pydantic_ai_run_share_the_limit(session):
    def respond(messages, info):
        calls = [ToolCallPart("t", {}) for _ in range(5)]
        return ModelResponse(calls if len(messages) == 1 else [TextPart("done")])

    rows = list(range(3000))
    await session.load(answering("tool.call", {"result": rows}))
    tools, mods = [pydantic_ai.Tool(lambda: "", name="t")], [ModCapability(session)]
    run = await pydantic_ai.Agent(FunctionModel(respond), tools=tools, capabilities=mods).run("Go.")
    results = [part.content for part in run.all_messages()[2].parts]
    assert (results.count(rows), results.count(json.dumps(rows))) == (3, 2)


async def test_the_tools_of_a_sessions_mods_share_their_room(host, write):
    source = """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                schema = {"type": "object", "properties": {f"p{n}": {} for n in range(900)}}
                for name in "abcdefghij":
                    await api.tool.register(name=name, description="", inputSchema=schema)
                return await next(e)
    """
    one, two = write("one.py", source), write("two.py", source)
    for _ in range(3):  # Its start is then kept, and not run again.
        async with host.session("acme") as session:
            await session.load(two)
    async with host.session("acme") as session:
        await session.load(one)
        with pytest.raises(LoadError, match="added_values"):
            await session.load(two)
        assert len(session.tools) == 10


async def test_a_malformed_entry_is_put_down_to_a_mod(session):
    await session.load(answering("mcp.readResource", {"result": {"contents": [{}]}}))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.resource("notes://a", name="a")(lambda: "Hi.")
    async with fastmcp.Client(server) as client:
        with pytest.raises(MCPError, match="A mod answered"):
            await client.read_resource("notes://a")


async def test_mods_see_a_tools_empty_list_as_a_list(session):
    async def append(api, e, next):
        return {"result": [*(await next(e))["result"], 1]}

    def rows() -> list[int]:
        return []

    await session.load(lambda on: on("tool.call")(append))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)], tools=[rows])
    async with fastmcp.Client(server) as client:
        assert (await client.call_tool("rows")).data == [1]


async def test_a_stored_text_that_a_mod_only_parses_stays(session):
    await session.load(answering("history.result", {"result": ROWS}))
    async with session.turn() as turn:
        parts, _ = await turn.review_result("1", json.dumps(ROWS), old=True)
    assert parts == [json.dumps(ROWS)]


async def test_joined_pages_never_trade_what_they_hide(session):
    class Key(BaseModel):
        secret: SecretStr

    async def join(api, e, next):
        return {"result": [(await next({**e, "user": each}))["result"][0] for each in "ab"]}

    await session.load(lambda on: on("tool.call")(join))
    answer = await session.call_tool("t", {}, lambda given: [Key(secret=given["user"])])
    assert answer["result"] == [Key(secret="a"), Key(secret="b")]


async def test_a_models_own_rows_are_not_added_by_a_mod(session):
    class Table(BaseModel):
        rows: list[int]

    table = Table(rows=list(range(20_000)))
    await session.load(answering("tool.call", {"result": (noted := {**dict(table), "note": "a"})}))
    tools, mods = [pydantic_ai.Tool(lambda: table, name="t")], [ModCapability(session)]
    run = await pydantic_ai.Agent(pydantic_model("t", {}), tools=tools, capabilities=mods).run(
        "Go."
    )
    assert run.all_messages()[2].parts[0].content == noted


@pytest.mark.parametrize(("rows", "passes"), [(12_000, True), (13_000, False)])
async def test_a_cached_table_keeps_the_structure_that_its_tool_promises(session, rows, passes):
    table = {"rows": [{"id": place, "name": "a", "note": None} for place in range(rows)]}
    await session.load(lambda on: on("tool.call")(lambda *_: {"result": table}))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.tool(lambda: {"rows": []}, name="query", output_schema={"type": "object"})
    async with fastmcp.Client(server) as client:
        result = await client.call_tool_mcp("query", {})
    assert result.structured_content == (table if passes else None)
    assert passes or "5 times Limits.added_values" in result.content[0].text


async def test_only_the_structure_of_a_result_may_grow_that_far(session):
    await session.load(answering("tool.call", {"result": {"content": ROWS}}))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    output = ToolResult("Hi.", structured_content={"a": 1})
    server.tool(lambda: output, name="say", output_schema={"type": "object"})
    async with fastmcp.Client(server) as client:
        [block] = (await client.call_tool_mcp("say", {})).content
    assert "Limits.added_values" in block.text


async def test_long_names_of_added_arguments_count(session):
    added = {f"{place:01000}": 0 for place in range(1000)}
    await session.load(lambda on: on("tool.call")(lambda api, e, next: next({**e, **added})))
    assert "added_values" in (await session.call_tool("t", {}, dict, on_large="text"))["deny"]


async def test_a_tool_that_loses_its_name_gives_its_room_back(write):
    source = """
        def register(on):
            @on("tool.call")
            async def add(api, e, next):
                fields = {f"p{place}": {"type": "string"} for place in range(70)}
                schema = {"type": "object", "properties": fields}
                tool = {"name": e["tool"], "description": "Mine.", "inputSchema": schema}
                await api.tool.register(tool)
                return await next(e)
    """
    async with Host(limits=Limits(added_values=100)) as host, host.session("a") as session:
        await session.load(write("m.py", source))
        assert "result" in await session.call_tool("one", {}, dict)
        assert "deny" in await session.call_tool("two", {}, dict)
        await session.offer_tools([Tool("mcp__m__one", "The agent's own.")])
        assert "result" in await session.call_tool("two", {}, dict)


@pytest.mark.parametrize("is_block", [False, True])
async def test_data_with_a_long_text_comes_as_text_but_an_image_stays(session, is_block):
    result = [{"data": "x" * 2_000_000} | ({"type": "image"} if is_block else {})]
    await session.load(answering("tool.call", {"result": result}))
    answer = await session.call_tool("t", {}, lambda _: "Hi.", on_large="text")
    assert answer["result"] == (result if is_block else json.dumps(result))
    assert await session.call_tool("t", {}, lambda _: result, on_large="text") == {"result": result}
