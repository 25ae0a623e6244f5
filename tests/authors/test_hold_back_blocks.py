"""`hold_back` among chunks of other blocks."""

import pytest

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
