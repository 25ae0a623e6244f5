"""`python -m benchmarks.fresh PEER PLUGIN...`: what has to be measured in a process of its own.

It prints a line at its first answer. Given more than a few plugins, it then prints how much
private memory each of the later ones took, after use.
"""

import asyncio
import itertools
import sys
from pathlib import Path

from benchmarks import peers, work

SETTLING = 3  # Plugins loaded before the first reading, which pay for whatever is shared.


def private_bytes() -> int:
    """The unique set size of this process and of all that it has started."""
    import psutil  # Late, to stay out of the start-up that is timed.

    this = psutil.Process()
    return sum(each.memory_full_info().uss for each in (this, *this.children(recursive=True)))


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
            print("bytes", (private_bytes() - before) / len(later))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], [Path(each) for each in sys.argv[2:]]))
