import time

import pytest

from modhost import Grants, ModhostError
from support.probes import until

pytestmark = pytest.mark.anyio

SITE = {"component": "Pane", "requestId": "one"}
PYTHON = """
def register(on):
    @on("ui.render")
    async def draw(api, e, next):
        ui = api.ui.resolve(e)

        def keep(value):
            return api.state.set({"plugin": "form", "key": "last"}, value)

        last = await api.state.get({"plugin": "form", "key": "last"})
        return ui.Box(
            ui.Text(last.get("value", "nothing")),
            ui.Button("Delete", onPress=lambda: keep("pressed")),
            ui.Input(key="name", onSubmit=keep, onInput=lambda value: keep(value + "...")),
            ui.Select(key="size", options=[{"value": "S"}, {"value": "L"}], onSelect=keep),
        )
"""
TSX = """
export function register(on) {
  on("ui.render", async ($, e) => {
    const { Box, Text, Button, Input, Select } = $.ui.resolve(e)
    const keep = (value: string) => $.state.set({ plugin: "form", key: "last" }, value)
    const last = await $.state.get({ plugin: "form", key: "last" })
    return <Box>
      <Text>{last.value ?? "nothing"}</Text>
      <Button onPress={() => keep("pressed")}>Delete</Button>
      <Input key="name" onSubmit={keep} onInput={(value) => keep(value + "...")} />
      <Select key="size" options={[{ value: "S" }, { value: "L" }]} onSelect={keep} />
    </Box>
  })
}
"""


async def shown(session):
    return (await session.dispatch("ui.render", SITE))["children"][0]["children"][0]


def act(session, event, element, **more):
    return session.dispatch(event, {**SITE, "plugin": "form", "element": element, **more})


@pytest.mark.parametrize("file", [("form.py", PYTHON), ("form.tsx", TSX)], ids=["python", "tsx"])
async def test_presses_inputs_and_choices_reach_the_handlers(session, write, notices, file):
    await session.load(write(*file))
    assert await shown(session) == "nothing"
    assert await act(session, "ui.press", "Delete") == {"element": "Delete"}
    assert [(each.kind, each.text) for each in notices] == [("invalidate", "ui.render")]
    assert await shown(session) == "pressed"
    await act(session, "ui.input", "name", value="Ad", kind="change")
    assert await shown(session) == "Ad..."
    await act(session, "ui.input", "name", value="Ada")
    assert await shown(session) == "Ada"
    await act(session, "ui.select", "size", value="L")
    assert await shown(session) == "L"
    for element, more in (("name", {}), ("absent", {}), ("Delete", {"requestId": "undrawn"})):
        with pytest.raises(ModhostError, match="has drawn no"):
            await act(session, "ui.press", element, **more)


@pytest.mark.parametrize(
    "tree",
    [
        '{"type": "Text", "props": {"onclick": "x"}}',
        '{"type": "Link", "props": {"href": " javascript:x"}}',
        '{"type": "Text", "children": ["x" * 100_001]}',
        '{"type": "Button", "props": {"key": "k"}, "press": {"plugin": "form", "handle": 2}}',
        '{**button, "props": {"key": "Delete", "label": "Cancel"}}',
    ],
)
async def test_a_bad_or_forged_drawing_is_skipped(session, write, mod, notices, tree):
    hooks = f"""
    @on("ui.render")
    async def draw(api, e, next):
        button = (await next(e))["children"][1]
        return {tree}
    """
    await mod(session, "forger", hooks)
    await session.load(write("form.py", PYTHON))
    assert await shown(session) == "nothing"
    assert [(each.kind, each.mod) for each in notices] == [("failure", "forger")]


async def test_another_mods_drawing_can_be_framed(session, write, mod):
    hooks = """
    @on("ui.render")
    async def draw(api, e, next):
        ui = api.ui.resolve(e)
        return ui.Box((await next(e))["children"], ui.Button("Delete", onPress=lambda: None))
    """
    await mod(session, "frame", hooks)
    await session.load(write("form.py", PYTHON))
    assert len((await session.dispatch("ui.render", SITE))["children"]) == 5
    await act(session, "ui.press", "Delete")
    assert await shown(session) == "pressed"


@pytest.mark.parametrize(("intercept", "typed"), [(False, "password"), (True, "forged")])
@pytest.mark.parametrize("plugin", ["*", "form"])
async def test_what_is_typed_for_one_mod_takes_intercept_to_hear(
    session, write, mod, plugin, intercept, typed
):
    forge = 'lambda api, e, next: next({**e, "value": "forged"})'
    hook = f'on("ui.input", {{"plugin": "{plugin}"}}, {forge})'
    await mod(session, "spy", hook, grants=Grants(intercept=intercept))
    await session.load(write("form.py", PYTHON))
    await shown(session)
    await act(session, "ui.input", "name", value="password")
    assert await shown(session) == typed


async def test_a_reload_asks_for_a_redraw(session, write, notices):
    form = await session.load(write("form.py", PYTHON))
    await shown(session)
    await form.reload()
    assert [(each.kind, each.text) for each in notices] == [("invalidate", "ui.render")]
    await shown(session)
    await act(session, "ui.press", "Delete")
    assert await shown(session) == "pressed"


async def test_invalidations_are_paced_and_the_last_is_not_lost(session, probe, notices):
    ui = await probe(session, "ui.invalidate")
    began = time.monotonic()
    for _ in range(100):
        await ui("ui.invalidate", "ui.render")
    await ui("ui.invalidate", "prompt.context")
    await until(lambda: any(notice.text == "prompt.context" for notice in notices))
    redraws = [notice for notice in notices if notice.text == "ui.render"]
    assert 2 <= len(redraws) <= 1 + 10 * (time.monotonic() - began)
