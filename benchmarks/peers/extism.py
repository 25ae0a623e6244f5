"""Extism, with a C plugin in every row. Between plugins the event stays in bytes."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import extism  # type: ignore[import-untyped]
import orjson

from benchmarks import guests, work
from benchmarks.peers import installed, save
from benchmarks.peers.threaded import ThreadedChain

_HANDLE_TO_HANDLE = ([extism.ValType.I64], [extism.ValType.I64])


@extism.host_fn(signature=_HANDLE_TO_HANDLE)  # type: ignore[untyped-decorator]
def call_next(plugin: Any, inputs: Any, outputs: Any) -> None:
    chain, depth = plugin.host_context()
    plugin.return_bytes(outputs[0], chain.enter(depth + 1, plugin.input_bytes(inputs[0])))


@extism.host_fn(signature=_HANDLE_TO_HANDLE)  # type: ignore[untyped-decorator]
def store_get(plugin: Any, inputs: Any, outputs: Any) -> None:
    chain, _ = plugin.host_context()
    plugin.return_string(outputs[0], chain.on_loop(work.store_get(plugin.input_string(inputs[0]))))


class Chain(ThreadedChain):
    def __init__(self) -> None:
        super().__init__()
        self._plugins: list[extism.Plugin] = []

    async def load(self, path: Path) -> None:
        self._plugins.append(extism.Plugin(path.read_bytes(), functions=[call_next, store_get]))

    def run(self, e: work.Json) -> Any:
        return orjson.loads(self.enter(0, orjson.dumps(e)))

    def enter(self, depth: int, e: bytes) -> Any:
        if depth == len(self._plugins):
            return orjson.dumps(self.on_loop(work.core(orjson.loads(e))))
        return self._plugins[depth].call("hook", e, host_context=(self, depth))


class Extism:
    overlaps = False
    chain = Chain

    def version(self) -> str:
        return f"{installed('extism')}, runtime {installed('extism-sys')}"

    def write(self, hook: work.Hook, stem: Path) -> Path:
        macros = {
            "PLACEHOLDER": f'"{work.PLACEHOLDER}"',
            "SECRET": f'"{work.SECRET}"',
            "READS_STORE": int(hook.style == "store"),
            "READS_RESULT": int(hook.style == "result"),
        }
        source = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        source += Path(__file__).with_suffix(".c").read_text()
        return save(stem, ".wasm", guests.compiled(source, hook))


def start() -> nullcontext[Extism]:
    return nullcontext(Extism())
