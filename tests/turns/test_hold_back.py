"""The helper gives the same text however a stream is cut, in Python and in JavaScript."""

import random
import re

import pytest

pytestmark = pytest.mark.anyio

PATTERN = r"\b(\d ?){15}\d\b|<<[^>]*(>>|>?$)"
MODS = {
    "hide.py": f"""
        import re
        from modhost.types import hold_back

        def register(on):
            @on("turn.step")
            async def hide(api, e, next):
                async for chunk in hold_back(next(e), lambda t: re.sub(r"{PATTERN}", "#", t), 32):
                    yield chunk
    """,
    "hide.js": f"""
        import {{ holdBack }} from "modhost"

        export function register(on) {{
          on("turn.step", async function* ($, e, next) {{
            return yield* holdBack(next(e), (text) => text.replace(/{PATTERN}/g, "#"), 32)
          }})
        }}
    """,
}
WORDS = ["4000 1234 1234 9876", "<<" + "long secret " * 9 + ">>", "word", "日本語" * 9, "🟢" * 20]


@pytest.mark.parametrize("name", MODS)
async def test_no_cut_changes_the_outcome(session, write, name):
    await session.load(write(name, MODS[name]))
    counts = []
    for seed in range(3):
        dice = random.Random(seed)
        texts = [", ".join(dice.choices(WORDS, k=12)) for _ in range(2)]

        async def ask(e, emit, dice=dice, texts=texts):
            for index, (kind, text) in enumerate(zip(("thinking", "text"), texts, strict=True)):
                while text:
                    size = dice.randint(1, 12)
                    await emit({"kind": kind, "index": index, "text": text[:size]})
                    await emit({"kind": "engine", "ref": 0})
                    text = text[size:]
            await emit({"kind": "stop", "stopReason": "end_turn", "usage": None})
            return {"answer": "whole"}

        shown = []

        async def into(chunk, shown=shown):
            shown.append(chunk)

        e = {"model": "any", "turnId": "t", "index": 0, "messageCount": 1}
        assert await session.stream("turn.step", e, ask, into=into) == {"answer": "whole"}
        for index, text in enumerate(texts):
            pieces = [chunk["text"] for chunk in shown if chunk.get("index") == index]
            assert "".join(pieces) == re.sub(PATTERN, "#", text)
            counts.append(len(pieces))
        assert shown[-1]["kind"] == "stop"
    assert sum(counts) > 2 * len(counts)  # The text still comes as a stream.


@pytest.mark.parametrize("name", MODS)
async def test_no_cut_into_blocks_changes_the_outcome(session, write, name):
    """A provider that cites its sources begins a block for each claim."""
    await session.load(write(name, MODS[name]))
    for seed in range(12):
        dice = random.Random(seed)
        whole = ", ".join(dice.choices(WORDS, k=8))

        async def ask(e, emit, dice=dice, text=whole):
            index = 0
            while text:
                size = dice.randint(1, dice.choice([3, 12, 80]))
                await emit({"kind": "text", "index": index, "text": text[:size]})
                text, index = text[size:], index + dice.randint(0, 1)

        shown = []
        async with session.turn() as turn:
            reply = await turn.step(ask, shown.append)
        assert reply.text == "".join(each["text"] for each in shown) == re.sub(PATTERN, "#", whole)
