"""Large events, long chains, regex matchers and streams."""

import itertools
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from benchmarks import work
from benchmarks.harness import Bench
from benchmarks.peers import modhost, save
from benchmarks.wide import EVENT_KB, Series, timed
from benchmarks.work import Json, Language, Style

_STYLES: dict[Style, str] = {"tail": "passing", "rewrite": "rewriting", "regex": "regex-matched"}
_STEP = {"model": "small", "turnId": "turn", "index": 0, "messageCount": 1}
_STREAMING = {
    ".py": """def register(on):
    @on("turn.step")
    async def shout(api, e, next):
        async for chunk in next(e):
            yield {**chunk, "text": chunk["text"].upper()}
""",
    ".js": """export function register(on) {
  on('turn.step', async function* ($, e, next) {
    for await (const chunk of next(e)) yield { ...chunk, text: chunk.text.toUpperCase() }
  })
}
""",
}


def _one_string(kilobytes: float) -> Iterator[Json]:
    return work.events(payload="x" * int(kilobytes * 1_000 - 300))


def _small_objects(kilobytes: float) -> Iterator[Json]:
    count = int(kilobytes * 1_000 - 300) // len('{"id":100000,"name":"row","ok":true},')
    return work.events(
        payload=[{"id": 100_000 + n, "name": "row", "ok": True} for n in range(count)]
    )


async def _dispatch(
    bench: Bench, style: Style, language: Language, count: int, events: Iterator[Json]
) -> list[float]:
    arrived: Json = {}

    async def core(e: Json) -> Json:
        nonlocal arrived
        arrived = e
        return await work.core(e)

    def check(e: Json, answer: Json) -> None:
        work.check(e, answer)
        work.expect(arrived.get("payload"), e.get("payload"))
        work.expect(arrived["timeout"] != e["timeout"], style == "rewrite")

    hooks = bench.hooks(count, style, language)
    async with modhost.start() as peer, peer.chain() as chain:
        for hook in hooks:
            await chain.load(bench.write(peer, hook))
        await work.prove(chain.call, hooks)
        return await timed(
            bench, partial(chain.session.dispatch, "tool.call", core=core), events, check
        )


async def _sized(
    shape: Callable[[float], Iterator[Json]],
    style: Style,
    language: Language,
    bench: Bench,
    kb: float,
) -> list[float]:
    return await _dispatch(bench, style, language, 1, shape(kb))


async def _chained(style: Style, language: Language, bench: Bench, count: float) -> list[float]:
    return await _dispatch(bench, style, language, int(count), work.events())


async def _stream(suffix: str, bench: Bench, count: float) -> list[float]:
    words = [f"word {n} " for n in range(int(count))]

    async def core(e: Json, emit: Callable[[Json], Awaitable[None]]) -> Json:
        for word in words:
            await emit({"kind": "text", "index": 0, "text": word})
        return {"answer": "done"}

    async def call(e: Json) -> list[str]:
        texts = []

        async def into(chunk: Json) -> None:
            texts.append(chunk["text"])

        await chain.session.stream("turn.step", e, core, into=into)
        return texts

    def check(e: Json, texts: list[str]) -> None:
        work.expect(texts, [word.upper() for word in words])

    async with modhost.start() as peer, peer.chain() as chain:
        await chain.load(save(bench.folder / "shout", suffix, _STREAMING[suffix]))
        return await timed(bench, call, itertools.repeat(_STEP), check)


def events() -> Iterator[Series]:
    shapes = {"one string": _one_string, "small objects": _small_objects}
    for language, shape, style in itertools.product(work.LANGUAGES, shapes, list(_STYLES)[:2]):
        title = f"{shape} through a {_STYLES[style]} {language} hook"
        yield Series(title, "KB", EVENT_KB, partial(_sized, shapes[shape], style, language))


def hooks() -> Iterator[Series]:
    for language, style in itertools.product(work.LANGUAGES, _STYLES):
        if (language, style) != ("compiled", "regex"):  # It has no regex engine to run one in.
            title = f"{_STYLES[style]} {language} hooks"
            yield Series(title, "hooks", (1, 25, 250), partial(_chained, style, language))


def streams() -> Iterator[Series]:
    for language, suffix in zip(work.LANGUAGES, _STREAMING, strict=False):
        title = f"a stream through a rewriting {language} hook"
        yield Series(title, "chunks", (10, 100, 1_000, 10_000), partial(_stream, suffix))
