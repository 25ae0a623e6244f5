"""One table of arguments and outcomes, against every adapter and the proxy."""

import json
import sys
from functools import partial

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from modhost import Host
from support import outcomes
from support.drivers import DRIVERS, middleware, over_mcp
from support.mcp_proxy import proxy_command
from support.outcomes import SECRET

pytestmark = pytest.mark.anyio

MOD = """
import json

def without_private(value):
    if isinstance(value, dict):
        return {key: without_private(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_private(x) for x in value if not (isinstance(x, dict) and x.get("private"))]
    return value

def register(on):
    @on("tool.call", {"tool": "give"})
    async def edit(api, e, next):
        answer = json.loads(json.dumps(await next(e)).replace("sk-12345", "[hidden]"))
        if e["edit"] == "note":
            return {**answer, "context": ["Audited."]}
        return without_private(answer) if e["edit"] == "filter" else answer

    @on("tool.call", {"count": 7})
    async def sloppy(api, e, next):
        return await next({**e, "force": "yes"})

    @on("tool.call", {"tool": ["push", "purge"]})
    async def guard(api, e, next):
        forces = [each.get("force") for each in (e, *(e.get("targets") or ()))]
        if any(force is True for force in forces) or e.get("mode") == "hard":
            return {"deny": "No force."}
        return await next({**e, "count": 100} if e.get("count") == 500 else e)
"""
KINDS = ["text", "data", "model", "rows", "image", "file", "aside"]
KINDS += ["error", "coded error", "exception"]


@pytest.fixture(scope="module")
async def callers(tmp_path_factory):
    """For each adapter, a way to call with the mod and a way without."""
    (mod := tmp_path_factory.mktemp("mods") / "table.py").write_text(MOD)
    _, *line = proxy_command([mod], [sys.executable, outcomes.__file__])
    async with (
        Host(store="sqlite://") as host,
        host.session("acme") as guarded,
        host.session("plain") as plain,
        Client(stdio_client(StdioServerParameters(command=sys.executable, args=line))) as proxy,
    ):
        await guarded.load(mod)
        found = {name: (partial(f, guarded), partial(f, plain)) for name, f in DRIVERS.items()}
        yield found | {"proxy": (partial(over_mcp, proxy.call_tool), partial(middleware, plain))}


@pytest.fixture(params=[*DRIVERS, "proxy"])
def calls(request, callers):
    return callers[request.param]


async def test_no_way_to_write_a_forbidden_call_reaches_the_tool(calls):
    for name, arguments in [
        ("push", {"force": True}),
        ("push", {"force": "true"}),
        ("push", {"force": "YES"}),
        ("push", {"force": 1}),
        ("push", {"force": "perhaps"}),
        ("push", {"force": [1]}),
        ("push", {"Force": True}),
        ("push", {"force": False, "FORCE": True}),
        ("push", {"targets": [{"force": "on"}]}),
        ("push", {"targets": '[{"force": true}]'}),
        ("push", {"mode": "HARD"}),
        ("push", {"count": 7}),
        ("purge", {}),
    ]:
        given = await calls[0](name, arguments)
        assert given.failed and "forced" not in repr(given.outcome), arguments


async def test_the_tool_gets_what_the_mods_passed_on(calls):
    for arguments, count in [
        ({"force": "no"}, 1),
        ({"count": " 5"}, 5),
        ({"count": "500"}, 100),
        ({"count": 2**63, "targets": [{}]}, 2**63),
    ]:
        given = await calls[0]("push", arguments)
        assert repr({"forced": False, "count": count}) in repr(given.outcome), arguments


def hidden(given):
    text = json.dumps(given.outcome)
    assert SECRET in text
    return json.loads(text.replace(SECRET, "[hidden]")), given.failed


@pytest.mark.parametrize("kind", KINDS)
async def test_a_redactor_hides_the_secret_and_changes_nothing_else(calls, kind):
    given, bare = [await call("give", {"kind": kind}) for call in calls]
    assert (given.outcome, given.failed) == hidden(bare)
    assert SECRET not in given.streams


async def test_dropping_a_row_leaves_the_others_as_they_were(calls):
    given = await calls[0]("give", {"kind": "rows", "edit": "filter"})
    assert (given.outcome, given.failed) == hidden(await calls[1]("give", {"kind": "public rows"}))


def leaves(value):
    if not isinstance(value, dict | list):
        return [] if value is None else [value]
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in leaves(part)]


@pytest.mark.parametrize("kind", ["image", "aside", "error", "coded error"])
async def test_a_note_is_added_and_takes_nothing_away(calls, kind):
    noted = await calls[0]("give", {"kind": kind, "edit": "note"})
    expected, failed = hidden(await calls[1]("give", {"kind": kind}))
    said = leaves(noted.outcome)
    assert sum("Audited." in str(leaf) for leaf in said) == 1
    rest = [leaf.removesuffix("\n\nAudited.") if type(leaf) is str else leaf for leaf in said]
    kinds = ("text", "input_text")
    assert ([leaf for leaf in rest if leaf not in ("Audited.", *kinds)], noted.failed) == (
        [leaf for leaf in leaves(expected) if leaf not in kinds],
        failed,
    )
