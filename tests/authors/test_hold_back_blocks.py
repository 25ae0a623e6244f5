"""`hold_back` among chunks of other blocks."""

import pytest

TOOL = {"kind": "tool", "id": "1", "name": "Any"}
MODS = {
    "hide.py": """
        from modhost.types import hold_back

        def register(on):
            @on("turn.step")
            async def hide(api, e, next):
                async for chunk in hold_back(next(e), lambda text: text.replace("hunter2", "#")):
                    yield chunk
    """,
    "hide.js": """
        import { holdBack } from "modhost"

        export function register(on) {
          on("turn.step", async function* ($, e, next) {
            return yield* holdBack(next(e), (text) => text.replaceAll("hunter2", "#"))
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


@pytest.mark.parametrize("name", MODS)
@pytest.mark.parametrize("between", [{"kind": "thinking", "text": "Hm."}, TOOL])
def test_a_block_that_goes_on_after_another_completes_no_secret(modkit, write, name, between):
    modkit.load(write(name, MODS[name]))
    texts = ["it is hunt", "er2, or ", "so " * 50 + "they say"]
    pieces = [{"kind": "text", "index": 0, "text": text} for text in texts]
    sent = [x for at, each in enumerate(pieces, 1) for x in (each, between | {"index": at})]
    modkit.stub("turn.step", {"answer": ""}, chunks=sent)
    chunks, _ = modkit.stream("turn.step", {"model": "any"})
    shown = "".join(chunk["text"] for chunk in chunks if chunk["index"] == 0)
    assert shown == "".join(texts).replace("er2", "#")
    assert [each for each in chunks if each["index"]] == sent[1::2]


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
