"""`hold_back` among chunks of other blocks."""

import random

import pytest

from support.samples import REDACTOR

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
    chunks = shown_for(modkit, [x for each in pieces for x in (empty, each)])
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
def test_no_interruption_lets_a_part_of_a_secret_out(modkit, write, name):
    modkit.load(write(name, MODS[name]))
    for seed in range(40):
        dice, sent, index = random.Random(seed), [], 0
        words = ["hunter2", "so", "it is.", "and so on " * 12]
        whole = {kind: " ".join(dice.choices(words, k=12)) for kind in ("text", "thinking")}
        left = whole | {"input": "x" * 900}
        while kinds := [kind for kind in left if left[kind]]:
            kind, size = dice.choice(kinds), dice.randint(1, dice.choice([4, 40, 300]))
            piece, left[kind] = left[kind][:size], left[kind][size:]
            index += seed % 2 and dice.randint(0, 1)
            sent.append(
                {"kind": kind, "index": index, "json" if kind == "input" else "text": piece}
            )
        chunks = shown_for(modkit, sent)
        for kind, words in whole.items():
            shown = "".join(each["text"] for each in chunks if each["kind"] == kind)
            assert shown == words.replace("hunter2", "#"), seed
        assert "".join(each.get("json", "") for each in chunks) == "x" * 900


@pytest.mark.parametrize("name", MODS)
@pytest.mark.parametrize(("thought", "place"), [("That will do.", 0), ("That will", -2)])
def test_an_answer_follows_a_finished_thought_and_passes_another(
    modkit, write, name, thought, place
):
    source = MODS[name].replace('"#", t))', '"#", t), 100, lambda t: t.endswith("."))')
    modkit.load(write(name, source.replace('"#"))', '"#"), 100, (t) => t.endsWith("."))')))
    thinking = {"kind": "thinking", "index": 0, "text": thought}
    chunks = shown_for(modkit, [thinking, *[text(1, "word ")] * 100])
    assert chunks.pop(place) == thinking
    assert len(chunks) > 5
    assert "".join(each["text"] for each in chunks) == "word " * 100


@pytest.mark.parametrize("name", MODS)
def test_what_marks_a_secret_may_be_split_between_blocks(modkit, write, name):
    modkit.load(write(name, MODS[name].replace("hunter2", "(?<=the password is )hunter2")))
    said = "So the password is hunter2, they say."
    for cut in range(1, len(said)):
        chunks = shown_for(modkit, [text(0, said[:cut]), TOOL | {"index": 1}, text(2, said[cut:])])
        assert "".join(each.get("text", "") for each in chunks) == said.replace("hunter2", "#")


def thoughts_shown(modkit, *thoughts):
    sent = []
    for at, thought in enumerate(thoughts):
        sent += [text(2 * at, thought) | {"kind": "thinking"}, *[text(2 * at + 1, "word ")] * 60]
    chunks = shown_for(modkit, sent)
    return "".join(each["text"] for each in chunks if each["kind"] == "thinking"), chunks


@pytest.mark.parametrize("name", MODS)
def test_a_match_may_go_on_from_a_thought_that_ends_a_sentence(modkit, write, name):
    modkit.load(write(name, MODS[name].replace("hunter2", "open sesame.now")))
    assert thoughts_shown(modkit, "Say open sesame.", "now please")[0] == "Say # please"


@pytest.mark.parametrize(
    "secret",
    [
        "Bearer abcdefg.hijklmn.opqrstu",
        "authorization: basic abcdefg.hijklmn.opqrstu",
        "eyJabcdefghij.abcdefghij.",
        "pg://me:abc.def!ghi?jkl@host",
        'password = "open sesame. Now!"',
    ],
)
def test_the_sample_hides_a_secret_wherever_a_thought_breaks_off(modkit, secret):
    modkit.load(REDACTOR)
    whole = thoughts_shown(modkit, thought := f"It is {secret} then.")[0]
    assert "[redacted]" in whole
    for cut in range(1, len(thought)):
        assert thoughts_shown(modkit, thought[:cut], thought[cut:])[0] == whole, cut


@pytest.mark.parametrize("name", MODS)
@pytest.mark.parametrize("size", [120, 5000])
def test_a_word_that_matches_only_at_its_end_is_hidden_across_blocks(modkit, write, name, size):
    modkit.load(write(name, MODS[name].replace("hunter2", "eyJQ+END")))
    pieces = [text(at, "Q" * 40) for at in range(1, size // 40 + 1)]
    chunks = shown_for(modkit, [text(0, "It is eyJ"), *pieces, text(999, "END then")])
    assert "".join(each["text"] for each in chunks) == "It is # then"


@pytest.mark.parametrize("name", MODS)
def test_thoughts_that_an_answer_passes_keep_their_order_and_their_matches(modkit, write, name):
    modkit.load(write(name, MODS[name].replace("hunter2\\b", "BEGIN[A-Z ]*")))
    for thoughts, whole in (
        (["x" * 800 + " one ", "two ", "three " * 17], None),
        (["BEGIN " + "A" * 1200, "B" * 100, "C" * 64 + "; so"], "#; so"),
    ):
        sent = [text(at, each) | {"kind": "thinking"} for at, each in enumerate(thoughts)]
        chunks = shown_for(modkit, [*sent, text(9, "word " * 20)])
        shown = "".join(each["text"] for each in chunks if each["kind"] == "thinking")
        assert shown == (whole or "".join(thoughts))


COUNTING = {
    "count.py": """
        import re
        from modhost.types import hold_back

        def register(on):
            @on("turn.step")
            async def hide(api, e, next):
                read = []

                def rewrite(text):
                    read.append(len(text))
                    return re.sub("BEGIN[^;]*", "#", text)

                def finished(text):
                    read.append(len(text))
                    return text.endswith(".")

                async for chunk in hold_back(next(e), rewrite, 100, finished):
                    yield chunk
                yield {"kind": "text", "index": 0, "text": str(sum(read))}
    """,
    "count.js": """
        import { holdBack } from "modhost"

        export function register(on) {
          on("turn.step", async function* ($, e, next) {
            let read = 0
            const rewrite = (text) => ((read += text.length), text.replace(/BEGIN[^;]*/g, "#"))
            const finished = (text) => ((read += text.length), text.endsWith("."))
            const result = yield* holdBack(next(e), rewrite, 100, finished)
            yield { kind: "text", index: 0, text: `${read}` }
            return result
          })
        }
    """,
}


@pytest.mark.parametrize("name", COUNTING)
@pytest.mark.parametrize("step", [0, 2], ids=["two blocks", "many blocks"])
def test_a_match_that_answers_keep_interrupting_costs_linear_work(modkit, write, name, step):
    modkit.load(write(name, COUNTING[name]))

    def characters_read(count):
        sent = []
        for at, thought in enumerate(["So BEGIN", *["and so on, " * 9 + "too."] * count, "; done"]):
            sent.append(text(step * at, thought) | {"kind": "thinking"})
            sent.append(text(step * at + 1, "word " * 20))
        *chunks, total = shown_for(modkit, sent)
        for kind, whole in (("thinking", "So #; done"), ("text", "word " * 20 * (count + 2))):
            assert "".join(each["text"] for each in chunks if each["kind"] == kind) == whole
        return int(total["text"])

    assert characters_read(400) < 5 * characters_read(100)


def test_the_sample_hides_what_it_would_in_the_whole_wherever_blocks_are_cut(modkit):
    modkit.load(REDACTOR)
    secrets = [
        "eyJhbGciOiJIUzI1NiJ9.eyJ" + "Q" * 300 + ".SIGNATURE",
        "-----BEGIN PRIVATE KEY-----\n" + "QQQQQQQQQQQQQQQ\n" * 60 + "-----END PRIVATE KEY-----",
        'password = "open sesame. Now!"',
        "Bearer abcdefg.hijklmn.opqrstu",
    ]
    for seed in range(30):
        dice, sent = random.Random(seed), []
        words = [*secrets, *["That is so.", "and so on " * 12] * 3]
        left = {kind: "\n".join(dice.choices(words, k=8)) for kind in ("text", "thinking")}
        wanted = shown_for(modkit, [text(0, left[kind]) | {"kind": kind} for kind in left])
        while kinds := [kind for kind in left if left[kind]]:
            kind, size = dice.choice(kinds), dice.randint(1, dice.choice([10, 60, 300]))
            sent.append(text(len(sent), left[kind][:size]) | {"kind": kind})
            left[kind] = left[kind][size:]
        for kind in left:
            shown, whole = (
                "".join(each["text"] for each in chunks if each["kind"] == kind)
                for chunks in (shown_for(modkit, sent), wanted)
            )
            assert shown == whole, seed


def test_the_sample_shows_an_ordinary_thought_before_the_answer(modkit):
    modkit.load(REDACTOR)
    assert thoughts_shown(modkit, "That makes 42.\n")[1][0]["text"] == "That makes 42.\n"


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
    chunks = shown_for(modkit, sent)
    assert "".join(each.get("json", "") for each in chunks) == '{"a": "hunter2"}{"a": "#"}'
