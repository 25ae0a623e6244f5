"""Loading, reloading and validating mods of 1 KB to 1 MB. No source is ever seen twice."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks import work
from benchmarks.harness import Bench
from benchmarks.peers import modhost
from benchmarks.wide import Series
from benchmarks.work import Hook, Language

_FILLER: dict[Language, str] = {
    "python": "\ndef rule_{n}(text):\n    return [w for w in text.split() if len(w) > {n}]\n",
    "javascript": "\nfunction rule{n}(text) {{\n  return text.split(' ').slice({n})\n}}\n",
}


def write_sized(bench: Bench, hook: Hook, kilobytes: float) -> Path:
    path = modhost.write(hook, bench.folder / "sized")
    with path.open("ab") as file:
        for n in itertools.count(hook.serial):
            if file.tell() >= kilobytes * 1_000:
                break
            file.write(_FILLER[hook.language].format(n=n).encode())
    return path


async def _measure(action: str, language: Language, bench: Bench, kilobytes: float) -> list[float]:
    samples: list[float] = []
    async with modhost.start() as peer, peer.chain() as chain:
        mod = await chain.load(write_sized(bench, bench.hooks(1, language=language)[0], 0))
        while not samples or (sum(samples) < bench.seconds * 8 and len(samples) < bench.rounds):
            hooks = bench.hooks(1, language=language)
            path = write_sized(bench, hooks[0], kilobytes)
            if action == "load":
                await mod.unload()
            start = perf_counter()
            if action == "load":
                mod = await chain.load(path)
            elif action == "reload":
                await mod.reload()
            else:
                work.expect((await peer.host.inspect(path)).problems, [])
            samples.append(perf_counter() - start)
            if action != "validate":
                await work.prove(chain.call, hooks)
    return samples


def mods() -> Iterator[Series]:
    for language, action in itertools.product(_FILLER, ("load", "reload", "validate")):
        measure = partial(_measure, action, language)
        yield Series(f"{action} a {language} mod", "KB", (1, 10, 100, 1_000), measure)
