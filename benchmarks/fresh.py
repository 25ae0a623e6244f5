"""`python -m benchmarks.fresh PEER PLUGIN...`: what has to be measured in a process of its own.

It prints a line at its first answer. Given more than a few plugins, it then prints how much
private memory each of the later ones took, after use.
"""

import asyncio
import itertools
import os
import sys
from pathlib import Path

from benchmarks import peers, work

SETTLING = 3  # Plugins loaded before the first reading, which pay for whatever is shared.


def private_bytes() -> int:
    """Resident anonymous memory of this process and of all that it has started. Unlike the
    unique set size, it does not move when an unrelated process maps the same library."""
    import psutil  # Late, to stay out of the start-up that is timed.

    this = psutil.Process()
    sizes = [each.memory_info() for each in (this, *this.children(recursive=True))]
    return sum(size.rss - size.shared for size in sizes)


async def _use(chain: peers.Chain, plugins: list[Path], calls: int) -> None:
    for plugin in plugins:
        await chain.load(plugin)
    for e in itertools.islice(work.events(), calls):
        work.check(e, await chain.call(e))


async def main(name: str, plugins: list[Path]) -> None:
    async with peers.start(name) as peer, peer.chain() as chain:
        await _use(chain, plugins[:1], 1)
        print("answered", flush=True)
        if later := plugins[SETTLING:]:
            await _use(chain, plugins[1:SETTLING], 50)
            before = private_bytes()
            await _use(chain, later, 50)
            print("bytes", (private_bytes() - before) / len(later), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], [Path(each) for each in sys.argv[2:]]))
    os._exit(0)  # Monty's threads can abort an interpreter that is shutting down.
