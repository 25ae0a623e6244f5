"""pyeryx: a warm session for each plugin, from a saved factory with the callbacks baked in."""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import eryx
import platformdirs

from benchmarks import guests
from benchmarks.peers import save
from benchmarks.peers.threaded import ThreadedChain
from benchmarks.work import Hook, Json, core, store_get


def _callbacks(call_next: Any, get: Any) -> list[Any]:
    return [
        {"name": "call_next", "fn": lambda e: call_next(e)},
        {"name": "store_get", "fn": lambda key: get(key)},
    ]


class Chain(ThreadedChain):
    def __init__(self, factory: eryx.SandboxFactory) -> None:
        super().__init__()
        self._factory = factory
        self._sessions: list[eryx.Session] = []

    async def load(self, path: Path) -> None:
        call_next = partial(self.run, depth=len(self._sessions) + 1)
        callbacks = _callbacks(call_next, lambda key: self.on_loop(store_get(key)))
        session = self._factory.create_session(callbacks=callbacks)
        session.execute(path.read_text())
        self._sessions.append(session)

    async def __aexit__(self, *_: object) -> None:
        self._sessions.clear()  # Their callbacks refer to this chain, unseen by the collector.
        await super().__aexit__()

    def run(self, e: Json, depth: int = 0) -> Any:
        if depth == len(self._sessions):
            return self.on_loop(core(e))
        code = f"result = await hook(json.loads({json.dumps(e)!r}))"
        return self._sessions[depth].execute(code).result


class Eryx:
    overlaps = False

    def __init__(self) -> None:
        saved = platformdirs.user_cache_path("modhost-benchmarks") / f"eryx-{self.version()}.bin"
        callbacks = _callbacks(None, None)
        if not saved.exists():  # Building it is slow, like modhost's first start.
            saved.parent.mkdir(parents=True, exist_ok=True)
            partly = saved.with_suffix(".part")
            eryx.SandboxFactory(imports=["json"], callbacks=callbacks).save(partly)
            partly.replace(saved)
        self._factory = eryx.SandboxFactory.load(saved, callbacks=callbacks)

    def version(self) -> str:
        return eryx.__version__

    def write(self, hook: Hook, stem: Path) -> Path:
        get, next = 'await store_get(key="forbidden")', "await call_next(e=e)"
        body = guests.indented(guests.python_body(hook, get=get, next=next))
        return save(stem, ".py", f"import json\nasync def hook(e):\n{body}")

    def chain(self) -> Chain:
        return Chain(self._factory)


def start() -> nullcontext[Eryx]:
    return nullcontext(Eryx())
