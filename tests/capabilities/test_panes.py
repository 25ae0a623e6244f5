"""Panes as data, and the calls that need a screen."""

import anyio
import pytest

from modhost import Grants, LoadError, ModhostError, blocking
from modhost_abi.events.drawings import shown_text
from support.probes import Rejected, hooks_source

pytestmark = pytest.mark.anyio

BOARD = """
presses = []

@on("session.start")
async def start(api, e, next):
    await api.ui.open({"id": "board", "title": "Board", "rows": 5})
    return await next(e)

@on("ui.render", {"component": "Pane", "requestId": "board"})
async def draw(api, e, next):
    ui, props = api.ui.resolve(e), e["props"]
    label = f"{props['title']} {props['bodyColumns']} {len(presses)}"
    return ui.Button(label, key="go", onPress=presses.append)

@on("ui.close")
async def closed(api, e, next):
    api.ui.log(e["origin"]["kind"])
    return {"deny": "stay"}
"""


async def told(notices):
    await anyio.wait_all_tasks_blocked()
    said, notices[:] = [(each.kind, each.text) for each in notices], []
    return said


async def test_a_pane_is_listed_drawn_pressed_and_closed(session, mod, notices):
    board = await mod(session, "board", BOARD)
    assert session.panes == [{"id": "board", "title": "Board", "rows": 5, "plugin": "board"}]
    assert shown_text(await session.draw("board", columns=40)) == "Board 40 0"
    site = {"component": "Pane", "requestId": "board", "plugin": "board"}
    await session.dispatch("ui.press", site | {"element": "go"})
    assert shown_text(await session.draw("board")) == "Board 80 1"
    await session.close_pane("board")
    assert await told(notices) == [("open", "Board"), ("close", "Board"), ("log", "person")]
    with pytest.raises(ModhostError, match="No pane 'board'"):
        await session.draw("board")
    await board.reload()
    assert len(session.panes) == 1
    await board.unload()
    assert (session.panes, (await told(notices))[-1]) == ([], ("close", "Board"))


async def test_a_mod_has_only_its_own_panes_and_few_of_them(session, mod, probe):
    await mod(session, "board", BOARD)
    call = await probe(session, "ui.open", "ui.close", "ui.panes")
    assert (await call("ui.open", {"id": "board"}))["isPlaced"] is False
    await call("ui.close", {"id": "board"})
    assert (await call("ui.panes"), len(session.panes)) == ([], 1)
    for number in range(16):
        assert await call("ui.open", {"id": f"p{number}"}) == {"isPlaced": True}
    for id, why in ("more", "close one first"), ("a b", "letters"):
        with pytest.raises(Rejected, match=why):
            await call("ui.open", {"id": id})
    await call("ui.close", {"id": "p0"})
    assert (await call("ui.panes"))[0].items() >= {"id": "p1", "isShown": True}.items()


async def test_a_mod_that_does_not_load_leaves_no_pane(session, mod, probe, notices):
    with pytest.raises(LoadError):
        await mod(session, "board", BOARD.replace("return await next(e)", "1 / 0"))
    assert (session.panes, [kind for kind, _ in await told(notices)]) == ([], ["failure"])
    call = await probe(session, "ui.open")
    assert await call("ui.open", {"id": "board"}) == {"isPlaced": True}


def test_the_blocking_api_has_them_too(write):
    with blocking.Host(store="sqlite://") as host, host.session("acme") as session:
        session.load(write("board.py", hooks_source(BOARD)))
        [pane] = session.panes
        assert shown_text(session.draw(pane["id"], columns=9)) == "Board 9 0"
        session.close_pane(pane["id"])
        assert session.panes == []


COSMETIC = [
    ("ui.copy", {"text": "a"}, {"isCopied": True}, ("copy", "a")),
    ("prompt.fill", {"text": "b"}, {"isFilled": True}, ("prompt.fill", "b")),
    ("prompt.suggest", {"text": "c"}, {"isShown": True}, ("prompt.suggest", "c")),
    ("audio.play", {"asset": "ding.wav"}, None, ("audio.play", "ding.wav")),
    ("settings.read", {}, {}, ("settings.read", "")),
    ("settings.read", {"key": "theme"}, None, ("settings.read", "")),
    ("ui.focus", {"requestId": "p", "key": "k"}, {}, ("focus", "")),
    ("prompt.read", {}, {"text": "", "cursor": 0}, None),
]
NAMES = dict.fromkeys(name for name, *_ in COSMETIC)
GRANTS = Grants(calls=["prompt", "audio", "settings"])


async def test_cosmetic_calls_are_answered_and_noticed(session, probe, notices):
    call = await probe(session, *NAMES, grants=GRANTS)
    for name, argument, value, notice in COSMETIC:
        assert await call(name, argument) == value
        assert await told(notices) == [notice] * bool(notice)


async def test_the_embedder_may_answer_them_or_hear_nothing(open_session, probe):
    session = open_session(
        on_notice=None,
        provide={"settings.read": lambda caller, e: {"theme": "dark"}},
        cores={"prompt.suggest": lambda e: {"isShown": True}},
    )
    call = await probe(session, *NAMES, grants=GRANTS)
    assert await call("settings.read", {"key": "theme"}) == "dark"
    assert await call("prompt.suggest", {"text": "a"}) == {"isShown": True}
    assert await call("prompt.fill", {"text": "a"}) == {"isFilled": False}
    assert (await call("ui.copy", {"text": "a"}))["isCopied"] is False
