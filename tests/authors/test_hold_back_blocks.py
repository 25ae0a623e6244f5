"""`hold_back` among chunks of other blocks."""

import pytest

TOOL = {"kind": "tool", "id": "1", "name": "Any"}
MODS = {
    "hide.py": """
        import re
        from modhost.types import hold_back

        def register(on):
            @on("turn.step")
            async def hide(api, e, next):
                async for chunk in hold_back(next(e), lambda t: re.sub(r"hunter2\\b", "#", t)):
                    yield chunk
    """,
    "hide.js": """
        import { holdBack } from "modhost"

        export function register(on) {
          on("turn.step", async function* ($, e, next) {
            return yield* holdBack(next(e), (text) => text.replace(/hunter2\\b/g, "#"))
          })
        }
    """,
}


@pytest.mark.parametrize("name", MODS)
def test_an_empty_chunk_of_another_block_lets_no_secret_out(modkit, write, name):
    modkit.load(write(name, MODS[name]))
    empty = {"kind": "thinking", "index": 0, "text": ""}
    pieces = [{"kind": "text", "index": 1, "text": letter} for letter in "it is hunter2"]
    modkit.stub("turn.step", {"answer": ""}, chunks=[x for each in pieces for x in (empty, each)])
    chunks, _ = modkit.stream("turn.step", {"model": "any"})
    assert "".join(chunk["text"] for chunk in chunks) == "it is #"


def text(index, words):
    return {"kind": "text", "index": index, "text": words}


def shown_for(modkit, sent):
    modkit.stub("turn.step", {"answer": ""}, chunks=sent)
    return modkit.stream("turn.step", {"model": "any"})[0]


@pytest.mark.parametrize("name", MODS)
@pytest.mark.parametrize("between", [{"kind": "thinking", "text": "Hm."}, TOOL])
@pytest.mark.parametrize("indexes", [(0, 0, 0), (0, 2, 4)])
def test_a_secret_is_hidden_whole_across_other_blocks(modkit, write, name, between, indexes):
    modkit.load(write(name, MODS[name]))
    texts = ["it is hunt", "er2, or ", "so " * 50 + "they say"]
    others = [between | {"index": index} for index in (1, 3, 5)]
    pairs = zip(map(text, indexes, texts), others, strict=True)
    chunks = shown_for(modkit, [each for pair in pairs for each in pair])
    shown = "".join(chunk["text"] for chunk in chunks if chunk["kind"] == "text")
    assert shown == "".join(texts).replace("hunter2", "#")
    assert [each for each in chunks if each["kind"] != "text"] == others


@pytest.mark.parametrize("name", MODS)
def test_a_block_that_goes_on_long_after_its_end_completes_no_secret(modkit, write, name):
    modkit.load(write(name, MODS[name]))
    thought = {"kind": "thinking", "index": 1, "text": "Hm. " * 50}
    chunks = shown_for(modkit, [text(0, "it is hunt"), thought, text(0, "er2.")])
    assert "".join(each["text"] for each in chunks if each["index"] == 0) == "it is hunt#."


@pytest.mark.parametrize("name", MODS)
def test_blocks_without_a_secret_between_them_keep_their_texts_and_order(modkit, write, name):
    modkit.load(write(name, MODS[name]))
    sent = [text(0, "it is hunter2"), text(1, "Then"), TOOL | {"index": 2}, text(3, " more.")]
    assert shown_for(modkit, sent) == [text(0, "it is #"), *sent[1:]]


@pytest.mark.parametrize("name", MODS)
def test_structured_output_is_rewritten_and_a_tools_arguments_are_not(modkit, write, name):
    modkit.load(write(name, MODS[name]))
    sent = []
    for index, mark in enumerate([{}, {"isAnswer": True}]):
        pieces = [{"kind": "input", "json": letter, **mark} for letter in '{"a": "hunter2"}']
        sent += [each | {"index": index} for each in (TOOL, *pieces)]
    modkit.stub("turn.step", {"answer": ""}, chunks=sent)
    chunks, _ = modkit.stream("turn.step", {"model": "any"})
    assert "".join(each.get("json", "") for each in chunks) == '{"a": "hunter2"}{"a": "#"}'
