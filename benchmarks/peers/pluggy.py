"""pluggy, in the embedder's own process: the floor that having no sandbox gives.

Its hooks cannot await, so one call runs before core, and another after it if any plugin asks.
"""

from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from benchmarks import guests
from benchmarks.peers import save
from benchmarks.work import SECRET, STORED, Hook, Json, core

_spec = pluggy.HookspecMarker("bench")
_AFTER = f"""
@hook
def after(result):
    if "{SECRET}" in result.get("result", ""):
        return {{"deny": "secret"}}
"""


class Specification:
    @_spec(firstresult=True)
    def before(self, e: Json) -> None: ...

    @_spec(firstresult=True)
    def after(self, result: Json) -> None: ...


class Chain:
    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("bench")
        self._manager.add_hookspecs(Specification)
        self._before, self._after = self._manager.hook.before, self._manager.hook.after
        self._reads_result = False

    async def load(self, path: Path) -> None:
        module = ModuleType(path.stem)
        vars(module).update(hook=pluggy.HookimplMarker("bench"), store={"forbidden": STORED})
        exec(path.read_text(), vars(module))
        self._manager.register(module)
        self._reads_result |= hasattr(module, "after")

    async def call(self, e: Json) -> Any:
        result = self._before(e=e) or await core(e)
        return (self._reads_result and self._after(result=result)) or result


class Pluggy:
    overlaps = True

    def version(self) -> str:
        return pluggy.__version__

    def write(self, hook: Hook, stem: Path) -> Path:
        after = _AFTER if hook.style == "result" else ""
        before = hook._replace(style="tail") if after else hook
        body = guests.python_body(before, get='store["forbidden"]', next="None")
        return save(stem, ".py", f"@hook\ndef before(e):\n{guests.indented(body)}{after}")

    def chain(self) -> nullcontext[Chain]:
        return nullcontext(Chain())


def start() -> nullcontext[Pluggy]:
    return nullcontext(Pluggy())
