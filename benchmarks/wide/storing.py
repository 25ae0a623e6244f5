"""One get or set in a store that is nearly empty, or near its 4 MiB quota."""

import glob
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import work
from benchmarks.harness import Bench
from benchmarks.peers import modhost, save
from benchmarks.wide import Series, timed
from benchmarks.work import Json

_KEEPER = """def register(on):
    @on("tool.call")
    async def keep(api, e, next):
        if e["tool"] == "set":
            await api.store.set(e["key"], e["value"])
            return {"result": e["value"]}
        return {"result": await api.store.get(e["key"])}
"""


@contextmanager
def _postgres() -> Iterator[str]:
    from tests.support.postgres import Server  # Late, since it needs pytest.

    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    if not found:
        raise FileNotFoundError("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory(prefix="modhost-postgres-") as folder:
        server: Any = Server(Path(found[-1]).parent, Path(folder))  # type: ignore[no-untyped-call]
        server.create()
        server.start()
        try:
            yield server.url()
        finally:
            server.stop()


def _check(e: Json, answer: Json) -> None:
    work.expect(answer, {"result": e["value"]})


def _requests(action: str, keys: int) -> Iterator[Json]:
    for n in itertools.count():
        value = f"{n if action == 'set' else n % keys:01000}"
        yield {"tool": action, "key": f"key-{n % keys}", "value": value}


async def _measure(database: str, action: str, bench: Bench, size: float) -> list[float]:
    keys = int(size)
    with _postgres() if database == "PostgreSQL" else nullcontext() as url:
        async with modhost.start(store=url) as peer, peer.chain() as chain:
            await peer.host.erase_store(chain.session.tenant)
            await chain.load(save(bench.folder / "keeper", ".py", _KEEPER))
            for e in itertools.islice(_requests("set", keys), keys):
                _check(e, await chain.call(e))
            return await timed(bench, chain.call, _requests(action, keys), _check)


def stores() -> Iterator[Series]:
    for database, action in itertools.product(("SQLite", "PostgreSQL"), ("get", "set")):
        title = f"{action} one of the 1 KB values in {database}"
        yield Series(title, "keys", (10, 3_800), partial(_measure, database, action), flat=True)
