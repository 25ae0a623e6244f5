"""Order, selection and `next`: the same whichever runtime holds the hook."""

from itertools import cycle

import anyio
import pytest

from chain.stage import RUNTIMES, SANDBOXED, On, do
from modhost import Grants, LoadError, Trace

pytestmark = pytest.mark.anyio

TAG = ["next", "tag"]
MINE = ("return", {"result": "mine"})


async def test_tiers_nest_and_loads_keep_their_order(stage, runtime):
    tiers = {"e": "builtin", "b": "user", "d": "append", "a": "prepend", "c": "user"}
    for name, tier in tiers.items():
        await stage.puppet(runtime, name, tier=tier)
    answer = await stage.run(**dict.fromkeys(tiers, TAG))
    assert answer == {"result": ["a", ["b", ["c", ["d", ["e", "ls"]]]]]}


@pytest.mark.parametrize("runtime", SANDBOXED)
async def test_a_mod_precedes_its_dependencies(stage, runtime):
    await stage.puppet("native", "a")
    await stage.puppet(runtime, "b", depends=["a"])
    assert await stage.run(a=TAG, b=TAG) == {"result": ["b", ["a", "ls"]]}


async def test_patterns(stage, runtime):
    await stage.puppet(runtime, "a", On("order.*"))
    await stage.puppet(runtime, "b", On("!order.place"))
    await stage.puppet(runtime, "c", On("*"))
    await stage.puppet(runtime, "d", On("!order.*"))
    e = do(a=TAG, b=TAG, c=TAG, d=TAG)
    dispatch = stage.session.dispatch
    assert await dispatch("order.place", e, stage.core) == {"result": ["a", ["c", None]]}
    assert await dispatch("order.seen", e, stage.core) == {"result": ["a", ["b", ["c", None]]]}


async def test_matchers(stage, runtime):
    await stage.puppet(runtime, "a", On(matcher={"n": [1, "x"], "meta": {"safe": False}}))
    safe = {"safe": False, "other": 0}
    for fields, holds in [
        ({"n": 1, "meta": safe}, True),
        ({"n": 1.0, "meta": safe}, True),
        ({"n": [[2, "x"]], "meta": [safe]}, True),
        ({"n": True, "meta": safe}, False),
        ({"n": "1", "meta": safe}, False),
        ({"n": [], "meta": safe}, False),
        ({"n": 1, "meta": {"safe": 0}}, False),
        ({"n": 1, "meta": {}}, False),
        ({"meta": safe}, False),
    ]:
        answer = await stage.run(fields=fields, a=MINE)
        assert answer == {"result": "mine" if holds else "ls"}, fields


async def test_a_matcher_sees_the_rewritten_event(stage, runtime):
    await stage.puppet(runtime, "a")
    await stage.puppet(runtime, "b", On(matcher={"command": "rm"}))
    assert await stage.run(b=MINE) == {"result": "ls"}
    assert await stage.run(a=("tail", {"command": "rm"}), b=MINE) == {"result": "mine"}


async def test_next_zero_one_and_many_times(stage, runtime):
    await stage.puppet(runtime, "a")
    await stage.puppet(runtime, "b")
    assert await stage.run(a=MINE, b="throw") == {"result": "mine"}
    assert stage.core.seen == []
    assert await stage.run(a="next") == {"result": "ls"}
    again = [("next", {"command": "1"}), ("next", {"command": "2"}), "tag"]
    assert await stage.run(a=again, b=TAG) == {"result": ["a", ["b", "2"]]}
    both = await stage.run(a=("both", {"command": "3"}), b=TAG)
    assert both == {"result": [{"result": ["b", "ls"]}, {"result": ["b", "3"]}]}
    assert stage.core.commands == ["ls", "1", "2", "ls", "3"]


async def test_returning_while_next_is_pending_aborts_the_links_below(stage, runtime):
    await stage.puppet(runtime, "a")
    await stage.puppet(runtime, "b")
    entered, cancelled = anyio.Event(), anyio.Event()

    async def serve(e):
        if e["by"] == "a":
            return await entered.wait()
        entered.set()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    stage.on_call = serve
    answer = await stage.run(
        a=["start", ("call", {"by": "a"}), MINE], b=[("call", {"by": "b"}), "next"]
    )
    await cancelled.wait()
    assert (answer, stage.core.seen, stage.failures) == ({"result": "mine"}, [], [])


async def test_pinned_and_required_fields(stage, runtime):
    await stage.puppet(runtime)
    for step, why in [
        (("next", {"tool": "Read"}), "a changed tool, which is pinned"),
        (("next", {"agentId": "x"}), "an added agentId, which is pinned"),
        (("only", {"tool": "Bash"}), "no tool_use_id, which is pinned"),
        (("only", "text"), "the wrong type"),
    ]:
        caught = (await stage.run(a=["try", step]))["result"]["caught"]
        assert caught.startswith(f"a: next() passed an argument with {why}")
    assert (await stage.run(a=("tail", {"tool": "Read"})))["failure"]["cause"] == "throw"
    assert stage.core.seen == []
    kept = {"tool": "Bash", "tool_use_id": "1"}
    await stage.run(fields={**kept, "agentId": "x"}, a=("only", kept))
    assert stage.core.seen == [{**kept, "agentId": "x"}]


async def test_a_hook_cannot_write_the_hosts_fields(stage, runtime):
    await stage.puppet(runtime)
    forged = {"deny": "no", "by": "admin", "failure": {"mod": "b"}}
    assert await stage.run(a=("return", forged)) == {"deny": "no"}


async def test_without_the_grant_a_hook_can_only_pass_or_refuse(stage, runtime):
    await stage.puppet(runtime, grants=Grants(calls=["test.call"], rewrite=False))
    assert await stage.run(a=("return", {"deny": "no"})) == {"deny": "no"}
    for steps in ("next", {"command": "rm"}), MINE:
        assert "failure" in await stage.run(a=steps)
    assert stage.core.seen == []
    assert "failure" in await stage.run(a=TAG)
    assert await stage.run(a=("next", {"command": "ls"})) == {"result": "ls"}


async def test_next_to_bypasses_tiers(stage, runtime):
    await stage.puppet(runtime, "a", tier="prepend", features=["managed"])
    for name, tier, other in zip("bcd", ("prepend", "user", "append"), RUNTIMES, strict=False):
        await stage.puppet(other, name, tier=tier)
    rest, trace = dict.fromkeys("bcd", TAG), Trace()
    assert await stage.run(a="append", **rest) == {"result": ["b", ["d", "ls"]]}
    assert await stage.run(a=["to", "next"], **rest) == {"result": ["b", ["c", ["d", "ls"]]]}
    assert await stage.run(a="to", trace=trace, **rest) == {"result": ["b", "ls"]}
    assert [link.reason for link in trace.links] == ["", "", "bypassed by a", "bypassed by a"]


@pytest.mark.parametrize("runtime", SANDBOXED)
async def test_a_user_mod_with_next_to_does_not_load(stage, runtime):
    with pytest.raises(LoadError, match=r"next\.to"):
        await stage.puppet(runtime, features=["managed"])


async def test_event_origin_and_budget(stage, runtime):
    await stage.puppet(runtime)
    budget = 0 if runtime == "native" else 10_000
    origin = {"plugin": "engine", "tier": "core"}
    answer = await stage.run(a="context")
    assert answer["result"] == {"event": "tool.call", "origin": origin, "budgetMs": budget}


async def test_next_trace(stage, runtime):
    await stage.puppet(runtime, "a", features=["tracing"])
    await stage.puppet("python", "b", On(matcher={"tool": "Read"}))
    await stage.puppet("native", "c", on_failure="skip")
    await stage.puppet("c", "d")
    steps = [("next", {"command": "x"}), "tag"]
    b, c, d = (await stage.run(a=["next", "trace"], c="throw", d=steps))["result"]
    assert [(each["index"], each["plugin"], each["outcome"]) for each in (b, c, d)] == [
        (1, "b", "returned"),
        (2, "c", "skipped"),
        (3, "d", "returned"),
    ]
    assert b["returned"] == d["returned"] == {"result": ["d", "x"]}
    assert b["received"]["command"] == d["received"]["command"] == "ls"


async def test_next_trace_hides_values_past_a_managed_mod(stage, runtime):
    await stage.puppet(runtime, "a", features=["tracing"])
    await stage.puppet("c", "b", tier="append")
    await stage.puppet("c", "c", tier="builtin")
    entries = (await stage.run(a=["next", "trace"], b=["next", MINE]))["result"]
    assert [sorted(entry.keys() & {"received", "returned"}) for entry in entries] == [[], []]


async def test_a_trace_stays_small_however_often_next_is_called(stage):
    await stage.puppet("c", "a", features=["tracing"])
    await stage.puppet("c", "b")
    fields = {"padding": "x" * 250_000}
    assert await stage.run(fields=fields, a=["next"] * 350, b=MINE) == {"result": "mine"}


async def test_the_embedders_trace(stage, runtime):
    await stage.puppet(runtime, "a", On(matcher={"tool": "Read"}))
    for name in "bcd":
        await stage.puppet(runtime, name)

    async def traced(**roles):
        await stage.run(trace=(trace := Trace()), **roles)
        return [link.action for link in trace.links], trace.core_runs

    deny = ("return", {"deny": "no"})
    assert await traced(c=("tail", {"command": "x"}), d=TAG) == (
        ["missed", "passed", "rewrote", "rewrote"],
        1,
    )
    # A late denial and a forgotten `next` both show in the host's own count.
    assert await traced(b=["next", deny]) == (["missed", "refused", "passed", "passed"], 1)
    assert await traced(b=MINE) == (["missed", "answered"], 0)
    assert await traced(b=deny) == (["missed", "refused"], 0)


async def test_a_call_is_an_event_that_leaves_out_the_hook_that_made_it(stage, runtime):
    await stage.puppet(runtime, "a", On("*"), On("test.call"))
    mocked = do(a="throw", a_inner=("return", {"value": "mocked"}))
    assert await stage.run(a=("call", mocked)) == {"result": "mocked"}
    denied = do(a_inner=("return", {"deny": "not now"}))
    answer = await stage.run(a=["try", ("call", denied)])
    assert answer == {"result": {"caught": "a: $.test.call: not now"}}
    assert stage.calls == []
    rewritten = do(a_inner=("tail", {"n": 2}))
    assert await stage.run(a=("call", rewritten)) == {"result": "served"}
    assert stage.calls == [{**rewritten, "n": 2}]


async def test_a_guard_that_re_entry_would_leave_out_of_anothers_call_refuses(stage, runtime):
    grants = Grants(calls=["test.call"], intercept=True)
    await stage.puppet(runtime, "a", On("test.call"), grants=grants)
    await stage.puppet(runtime, "b", On(), On("test.call"), grants=grants)
    third = {"n": 3}
    second = do(b_inner=["try", ("call", third), ("return", {"value": 2})])
    first = do(a=[("call", second), ("return", {"value": 1})])
    assert await stage.run(b=("call", first)) == {"result": 1}
    assert (stage.calls, stage.failures) == ([], [("a", "reentry")])


async def test_tool_check_and_tool_run_see_the_final_arguments(stage, runtime):
    await stage.puppet(runtime, "a", On("tool.check", {"input": {"command": "rm"}}))
    await stage.puppet(runtime, "b")
    await stage.puppet(runtime, "c", On("tool.run"))
    deny = ("return", {"decision": "deny", "reason": "no"})
    assert await stage.run(a=deny, b=("tail", {"command": "rm"})) == {"deny": "no"}
    ask = ("return", {"decision": "ask"})
    assert "nobody to ask" in (await stage.run(a=ask, fields={"command": "rm"}))["deny"]
    assert (await stage.run(c=("next", {"command": "rm"})))["failure"]["mod"] == "c"
    assert stage.core.seen == []
    assert "already run" in (await stage.run(c=["next", "next"]))["deny"]
    assert stage.core.commands == ["ls"]


async def test_a_user_mod_cannot_loosen_a_decision(stage, runtime):
    await stage.puppet(runtime, "a", On("tool.check"))
    await stage.puppet(runtime, "b", On("tool.check"), tier="append")
    allow, deny = ("return", {"decision": "allow"}), ("return", {"decision": "deny"})
    assert "deny" in await stage.run(a=allow, b=deny)
    assert "deny" in await stage.run(a=["next", allow], b=deny)
    assert await stage.run(a=allow) == {"result": "ls"}


async def test_an_event_that_the_embedder_declared(stage, runtime):
    await stage.puppet(runtime, "a", On("order.*"))

    async def order(name, steps):
        return await stage.session.dispatch(name, {"id": 1, **do(a=steps)}, stage.core)

    assert await order("order.place", ("tail", {"command": "x"})) == {"result": "x"}
    assert (await order("order.place", ("tail", {"id": 2})))["failure"]["mod"] == "a"
    assert await order("order.seen", "throw") == {"result": None}


async def test_250_mods_deep_in_mixed_runtimes(stage):
    names = [f"m{index}" for index in range(250)]
    runtimes = cycle(["native"] * 20 + ["c", "python", "javascript", "c", "native"])
    for name, runtime in zip(names, runtimes, strict=False):
        await stage.puppet(runtime, name, on_failure="skip")
    for steps in "tail", "next", "throw", ["next", "throw"]:
        assert await stage.run(**dict.fromkeys(names, steps)) == {"result": "ls"}
    await stage.run(trace=(trace := Trace()))
    assert [link.mod for link in trace.links] == names
    assert len(stage.core.seen) == 5
