"""What a mod's large answers make a turn keep, and an adapter build, has a bound."""

import json

import anyio
import fastmcp
import pytest
from mcp.shared.exceptions import MCPError

from modhost import Host, LimitExceeded, Limits
from modhost.integrations.fastmcp import ModMiddleware
from modhost.tools import MOST_BLOCKS, Tool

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


async def test_too_many_blocks_in_a_result_become_one_text(session):
    blocks = [{"type": "text", "text": "a"}] * (MOST_BLOCKS + 2)
    await session.load(answering("history.result", {"result": blocks}), name="old")
    await session.load(answering("tool.call", {"result": blocks}), name="new")
    async with session.turn() as turn:
        [text], _ = await turn.review_result("1", "Hi.", old=True)
    assert json.loads(text) == blocks

    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.tool(lambda: "Hi.", name="say", output_schema=None)
    async with fastmcp.Client(server) as client:
        [block] = (await client.call_tool("say")).content
    assert json.loads(block.text) == blocks


async def test_a_resource_takes_only_so_many_more_contents(session):
    contents = [{"uri": "notes://a", "text": "a"}] * (MOST_BLOCKS + 2)
    await session.load(answering("mcp.readResource", {"result": {"contents": contents}}))
    server = fastmcp.FastMCP(middleware=[ModMiddleware(session)])
    server.resource("notes://a", name="a")(lambda: "Hi.")
    async with fastmcp.Client(server) as client:
        with pytest.raises(MCPError, match="misreturn"):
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
        parts, _ = await turn.review_result("1", ["secret", *"a" * MOST_BLOCKS * 2], old=True)
    assert parts == ["#", *"a" * MOST_BLOCKS * 2]
