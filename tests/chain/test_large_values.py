"""Values that are read in slices behave like any other, in both processes."""

import anyio
import pytest

from chain.stage import On
from modhost import HookFailed

pytestmark = pytest.mark.anyio

ROWS = [{"id": n, "name": f"é {n}"} for n in range(9000)]


async def test_a_large_rewrite_and_a_large_answer_arrive_whole(stage, runtime):
    await stage.puppet(runtime, "a", On(matcher={"tool": "Bash"}))
    await stage.puppet(runtime, "b", On(matcher={"command": {"id": 8999}}))
    answer = await stage.run(a=[("next", {"command": ROWS}), "tag"], b=["next", "tag"])
    assert (answer, stage.core.commands) == ({"result": ["a", ["b", ROWS]]}, [ROWS])


async def test_a_large_rewrite_cannot_change_a_pinned_field(stage, runtime):
    await stage.puppet(runtime)
    answer = await stage.run(a=("next", {"tool_use_id": "forged", "command": ROWS}))
    assert ("pinned" in answer["failure"]["message"], stage.core.seen) == (True, [])


KEEPER = """
    def register(on):
        @on("tool.call")
        async def keep(api, e, next):
            rows = [{"id": n, "name": f"é {n}"} for n in range(9000)]
            cell = {"plugin": "keeper", "key": "k"}
            api.store.set("k", rows)  # The next call must not pass it.
            kept = await api.store.get("k")
            await api.state.set(cell, rows)
            await api.state.set(cell, rows[1:])
            swapped = await api.store.compareAndSet("other", None, rows)
            try:
                await api.store.set("k", [[]] * 500_000)
            except Exception as error:
                refusal = str(error)
            return {"result": [kept, (await api.state.get(cell))["value"], swapped, refusal]}
"""


async def test_large_values_are_kept_and_too_many_are_refused(stage):
    await stage.load("python", "keeper", KEEPER)
    *found, refusal = (await stage.run())["result"]
    assert found == [ROWS, ROWS[1:], True]
    assert "Limits.message_values" in refusal


async def test_a_matcher_sees_a_large_value_that_the_host_only_keeps(stage):
    policy = """
        def register(on):
            @on("state.set", {"previous": {"id": 0}, "value": {"id": 8999}})
            async def refuse(api, e, next):
                return {"deny": f"{len(e['previous'])} rows"}
    """
    await stage.load("python", "policy", policy, tier="prepend")
    await stage.load("python", "keeper", KEEPER)
    assert "9000 rows" in (await stage.run())["failure"]["message"]


async def test_a_dispatch_that_is_given_up_while_its_rewrite_is_read_leaves_the_mod_usable(stage):
    await stage.puppet("javascript")
    for seconds in (0.002, 0.01, 0.03, 0.1):
        with anyio.move_on_after(seconds):
            await stage.run(a=("next", {"command": ROWS}))
    assert await stage.run(a="next") == {"result": "ls"}


DRAWING = """
    export function register(on) {
      on("ui.render", ($, e, next) => {
        const children = Array.from({ length: 3000 }, () => ({ type: "Text", children: ["x"] }));
        return { type: "Box", children: [...children, e.props.last] };
      });
    }
"""


async def test_a_large_drawing_is_checked_to_its_end(stage):
    async def draw(last):
        e = {"component": "AbovePrompt", "props": {"last": last}}
        return await stage.session.dispatch("ui.render", e)

    await stage.load("javascript", "painter", DRAWING)
    tree = await draw("end")
    assert (type(tree), len(tree["children"]), tree["part"]) == (dict, 3001, {"plugin": "painter"})
    foreign = {"type": "Button", "props": {"key": "k"}, "press": {"plugin": "other", "handle": 2}}
    for last in ({"type": "Nothing"}, foreign):
        assert (await draw(last))["type"] == "engine"
    assert stage.failures == [("painter", "misreturn")] * 2
    with pytest.raises(HookFailed, match="terminal surface cannot draw Svg"):
        await draw({"type": "Svg", "props": {"source": "<svg/>"}})


async def test_a_hook_on_another_key_does_not_delay_a_write_to_a_large_cell(session, write):
    source = """
export function register(on) {
  on("state.set", { key: "other" }, ($, e, next) => next(e))
  on("tool.call", async ($) => {
    await $.state.set({ plugin: "cell", key: "k" }, "old".padEnd(50000))
    const written = $.state.set({ plugin: "cell", key: "k" }, "new")
    const { value } = await $.state.get({ plugin: "cell", key: "k" })
    await written
    return { result: value }
  })
}
"""
    await session.load(write("cell.js", source))
    assert await session.dispatch("tool.call", {"tool": "t"}) == {"result": "new"}
