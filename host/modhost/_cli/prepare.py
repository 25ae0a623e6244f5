"""`modhost prepare`: fill the cache of compiled runtimes."""

import anyio
import click

from modhost._api.host import Host
from modhost._cli.common import MEMORY_STORE, TENANT, say
from modhost._packages import inline_package
from modhost_abi.wire.scan import Source

_EMPTY_MODS = {
    "Python": Source("python", "mod.py", {"mod.py": b"def register(on): pass"}),
    "JavaScript and TypeScript": Source(
        "javascript", "mod.ts", {"mod.ts": b"export function register(on: unknown) {}"}
    ),
}


@click.command()
@click.option("--store", metavar="URL", help="Also create or upgrade this store's tables.")
def command(store: str | None) -> None:
    """Build the runtimes now, and not at first use.

    They go to MODHOST_CACHE, or to your cache folder, which may be made read-only afterwards.
    """
    anyio.run(_prepare, store or MEMORY_STORE)


async def _prepare(store: str) -> None:
    # Loading a mod builds all that it needs, and proves that the result works.
    async with Host(store=store, one_wall=True) as host, host.session(TENANT) as session:
        for language, source in _EMPTY_MODS.items():
            await session.load(inline_package(source.language, source))
            say(f"Ready for {language} mods.")
