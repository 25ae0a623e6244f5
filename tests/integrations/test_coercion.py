"""Guards see the booleans and numbers that the tool gets, under LangChain and FastMCP."""

import json
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

import fastmcp
import pytest
from fastmcp.server.providers.addressing import hashed_backend_name
from langchain.agents import create_agent
from langchain.tools import tool
from pydantic import BaseModel, Field

from modhost import Host
from modhost.integrations import fastmcp as for_fastmcp
from modhost.integrations import langchain as for_langchain
from support.scripted import langchain_model

pytestmark = pytest.mark.anyio

GUARD = """
import json

def register(on):
    @on("tool.call", {"force": True})
    async def guard(api, e, next):
        return {"deny": "No force."}

    @on("tool.call", {"tool": "wipe"})
    async def named(api, e, next):
        return {"deny": "No wiping."}

    @on("tool.call", {"show": True})
    async def show(api, e, next):
        return {"deny": json.dumps(e["value"])}
"""


class Step(BaseModel):
    kind: Literal["step"]
    size: int
    then: "Step | Note | None" = None


class Note(BaseModel):
    kind: Literal["note"]
    size: str
    then: "Step | Note | None" = None


@pytest.fixture(scope="module")
async def guarded(tmp_path_factory):
    path = tmp_path_factory.mktemp("mods") / "guard.py"
    path.write_text(GUARD)
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        await session.load(path)
        yield session


async def through_langchain(session, function, arguments, **settings):
    model, mods = langchain_model("act", arguments), for_langchain.ModMiddleware(session)
    act = tool("act", description="Act.", **settings)(function)
    state = await create_agent(model, [act], middleware=[mods]).ainvoke({"messages": "go"})
    return state["messages"][2].content


async def through_fastmcp(session, function, arguments, **settings):
    server = fastmcp.FastMCP("tools", middleware=[for_fastmcp.ModMiddleware(session)], **settings)
    server.tool(function, name="act")
    async with fastmcp.Client(server) as client:
        return (await client.call_tool_mcp("act", arguments)).content[0].text


@pytest.fixture(params=[through_langchain, through_fastmcp])
def through(request):
    return request.param


def push(force: bool) -> str:
    return f"pushed {force}"


async def test_no_spelling_of_true_passes_the_guard(guarded, through):
    for force in (True, "yes", "TRUE", "on", "1", 1, 1.0):
        assert await through(guarded, push, {"force": force}) == "No force."
    assert await through(guarded, push, {"force": "no"}) == "pushed False"
    assert "valid boolean" in await through(guarded, push, {"force": "perhaps"})


def steps(size, last):
    return {"kind": "step", "size": size, "then": {"kind": "note", "size": "2", "then": last}}


@pytest.mark.parametrize(
    ("kind", "sent", "seen"),
    [
        (int, " 9_00 ", 900),
        (float | None, "1.5", 1.5),
        (int | str, "900", "900"),
        (Literal["auto"] | bool, "yes", True),
        (Annotated[str, Field(pattern="^v")] | bool, "yes", True),
        (Annotated[str, Field(pattern="^0")] | int, "01234", "01234"),
        (Annotated[str, Field(max_length=2)] | int, "900", 900),
        (Step | dict[str, str], {"kind": "step", "size": "07"}, {"kind": "step", "size": "07"}),
        (dict[str, list[int]], {"a": ["1", 2.0, True]}, {"a": [1, 2, 1]}),
        (tuple[str, bool], ["1", "1"], ["1", True]),
        (Note | Step, steps("1", steps("3", None)), steps(1, steps(3, None))),
    ],
)
async def test_mods_see_what_the_tool_gets(guarded, through, kind, sent, seen):
    def act(value: kind, show: bool) -> str:
        return json.dumps(value, default=lambda model: model.model_dump(exclude_unset=True))

    for show in (True, False):
        assert await through(guarded, act, {"value": sent, "show": show}) == json.dumps(seen)


async def test_a_value_that_the_tool_takes_as_it_is_stays_so(guarded, through):
    def act(where: Path | int, wait: timedelta) -> str:
        return f"{where} {wait}"

    assert await through(guarded, act, {"where": "007", "wait": 30}) == "007 0:00:30"


async def test_a_langchain_alias_is_coerced(guarded):
    class Arguments(BaseModel):
        hard: bool = Field(alias="force")

    answer = await through_langchain(
        guarded, lambda hard: "pushed", {"force": "yes"}, args_schema=Arguments
    )
    assert answer == "No force."


async def test_a_langchain_alias_does_not_hide_the_name_in_the_schema(guarded):
    class Arguments(BaseModel):
        force: bool = Field(False, alias="hard")

    for hard, said in (("yes", "No force."), ("no", "pushed False")):
        assert await through_langchain(guarded, push, {"hard": hard}, args_schema=Arguments) == said


async def test_a_strict_server_stays_strict(guarded):
    answer = await through_fastmcp(guarded, push, {"force": "no"}, strict_input_validation=True)
    assert "valid boolean" in answer


async def test_the_schema_is_that_of_the_version_called(guarded):
    def newer(force: str) -> str:
        return force

    server = fastmcp.FastMCP("tools", middleware=[for_fastmcp.ModMiddleware(guarded)])
    server.tool(push, version="1")
    server.tool(newer, name="push", version="2")
    async with fastmcp.Client(server) as client:
        for version, text in (("1", "No force."), ("2", "yes")):
            result = await client.call_tool(
                "push", {"force": "yes"}, version=version, raise_on_error=False
            )
            assert result.content[0].text == text


async def test_a_guard_knows_an_apps_tool_under_its_hashed_name(guarded):
    app = fastmcp.FastMCPApp("files")

    @app.tool()
    def wipe() -> str:
        return "wiped"

    server = fastmcp.FastMCP(providers=[app], middleware=[for_fastmcp.ModMiddleware(guarded)])
    async with fastmcp.Client(server) as client:
        result = await client.call_tool(hashed_backend_name("files", "wipe"), raise_on_error=False)
    assert "No wiping." in result.content[0].text
