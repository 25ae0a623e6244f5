"""One instance of the guest: the pump's `Port`, and the function that takes its steps."""

import asyncio
import gc
import json
import sys
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextvars import Context, copy_context
from functools import partial
from types import FunctionType
from typing import Any

from modhost_abi.python_sdk import Pump
from modhost_abi.python_sdk.channel import current_run
from modhost_abi.python_sdk.frozen import decode
from modhost_abi.python_sdk.port import Plan, Task
from modhost_abi.python_sdk.taskless import Step
from modhost_abi.python_sdk.wire import size_of
from modhost_abi.wire import kinds

from .ahead import compile_patterns, import_leading
from .bare import BareTask
from .files import Files
from .filesystem import mount
from .importer import ModFinder
from .loop import FutureWaiter, Loop
from .output import Output
from .scan import scan
from .scan.flags import SourceFlags
from .scan.plan import plan_hook
from .sources import Sources
from .tracebacks import format_traceback

_REPLY_SLACK_BYTES = 200 << 10  # A little less than the host allows on top of one value.
_NO_PLAN = Plan(detour="it is no plain function whose source was scanned")


class _Inheritance:
    """Hands what the top level set in its task's context, such as the precision of `decimal`, to
    every later run. It waits in the loop's queue like a `Handle`, but runs outside any task."""

    _cancelled = False

    def __init__(self, context: Context) -> None:
        self._context = context

    def _run(self) -> None:
        for variable, value in self._context.items():
            if variable is not current_run:
                variable.set(value)


class Guest:
    def __init__(self) -> None:
        self._outbox: list[str] = []
        self.emit: Callable[[str], None] = self._outbox.append
        self._sources = Sources("", Files({}))
        self._flags = SourceFlags(self._sources)
        self._reply_bytes = 1 << 20
        self._wrote = self._resuming = False
        self.library_task: Callable[[], object] = asyncio.current_task
        pump = Pump(self)
        self._receivers, self._add_receiver = pump.receivers, pump.add_receiver
        pump.receivers[kinds.SCAN] = self._scan
        pump.receivers[kinds.AHEAD] = self._run_ahead
        self._finder: ModFinder | None = None
        self._channel = pump.channel
        self._loop = Loop(pump.channel)
        self._ready = self._loop.ready
        self.spawn: Callable[[Coroutine[Any, Any, None]], Task] = self._spawn_in_asyncio
        self.waiter = partial(FutureWaiter, self._loop)
        self._output = Output(pump.channel.log, self._note_output)

    def install(self) -> None:
        asyncio._set_running_loop(self._loop)
        sys.set_asyncgen_hooks(finalizer=self._close_generator)
        self._output.install()

    def step(self, step: Step) -> str:
        # `Pump.receive`, less one call.
        if (self._receivers.get(step[0] or step[4:7]) or self._add_receiver(step))(step):
            if not (self._outbox or self._ready or self._wrote):
                return "p"
            self.emit(f'["tail",{step[1]}]')
        if self._ready:
            self._loop.run_ready()
        if self._wrote:
            self._output.end_step()
            self._wrote = False
        reply = ",".join(self._outbox)
        if self._ready or len(reply) * 4 > self._reply_bytes:
            return self._partial_reply(step[1])
        self._outbox.clear()
        return f"[{reply}]"

    def _partial_reply(self, run: int) -> str:
        """Send as many messages as fit in a reply. If any work is left, ask for another step."""
        outbox, room, count = self._outbox, self._reply_bytes, 0
        for message in outbox:
            room -= 1 + size_of(message)
            if room < 0 and count:
                break
            count += 1
        sent = outbox[:count]
        del outbox[:count]
        if (outbox or self._ready) and not self._resuming:
            self._resuming = True
            self._channel.set_timer(run, 0, partial(setattr, self, "_resuming", False))
            sent.append(outbox.pop())
        return f"[{','.join(sent)}]"

    def _scan(self, step: Step) -> None:
        found = scan(self._read(decode(step[4].decode())))
        result = json.dumps(found, ensure_ascii=False).encode(errors="replace").decode()
        self.emit(f'["return",{step[1]},{result}]')

    def _run_ahead(self, step: Step) -> None:
        """If it raises, the guest traps, and the host loads the mod in the plain way."""
        order = decode(step[4].decode())
        self._install_finder(program := order["program"])
        if order["imports"]:
            import_leading(self._sources)
        self._sources.compile_ahead(order["files"])
        rest = {key: value for key, value in program.items() if key not in ("files", "packed")}
        self.emit(f'["return",{step[1]},{json.dumps(rest)}]')
        gc.collect()
        gc.freeze()  # Or a collection in each clone would write to all of the libraries' pages.

    def _install_finder(self, program: Mapping[str, Any]) -> ModFinder:
        if self._finder is None:
            mount(self._read(program).files)
            self._finder = ModFinder(self._sources)
            self._finder.install()
        return self._finder

    def _read(self, program: Mapping[str, Any]) -> Sources:
        """Keep the sources of the scan, with their syntax trees, if the load has the same."""
        self._reply_bytes = program.get("messageBytes", 8 << 20) + _REPLY_SLACK_BYTES
        old, new = self._sources.files, Files(program)
        read = self._sources.entry, old.root, old.texts, old.packed
        if (program["entry"], new.root, new.texts, new.packed) != read:
            self._sources = Sources(program["entry"], new)
        return self._sources

    def _note_output(self) -> None:
        self._wrote = True

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        self._loop.create_task(generator.aclose())

    def _spawn_in_asyncio(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return asyncio.Task(work, loop=self._loop, eager_start=True)  # type: ignore[call-arg, unused-ignore]

    def _spawn_bare(self, work: Coroutine[Any, Any, None]) -> BareTask:
        return BareTask(self._loop, work)

    def call_soon(self, callback: Callable[[], None]) -> None:
        self._loop.call_soon(callback)

    def now_us(self) -> float:
        return time.monotonic() * 1e6

    def resolve(self, program: Mapping[str, Any]) -> Callable[..., object]:
        finder = self._install_finder(program)
        self._loop.call_soon(self._sources.drop_trees)  # By then the hooks have their plans.
        files = self._sources.files
        self._flags = SourceFlags(self._sources)
        if not self._flags.uses_asyncio:
            self.spawn = self._spawn_bare
        self._channel.format_traceback = partial(format_traceback, files)
        register = finder.load_register()
        compile_patterns(self._sources)
        if program.get("rehearsal"):
            finder.run_deferred_imports()
        self._ready.append(_Inheritance(copy_context()))  # type: ignore[arg-type]
        return register

    def files_run(self) -> list[str]:
        return self._sources.run

    def plan(self, hook: Callable[..., object]) -> Plan:
        if type(hook) is not FunctionType:
            return _NO_PLAN
        tree = self._sources.trees.get(hook.__code__.co_filename)
        scope = tree and tree.function_of(hook.__code__)
        return plan_hook(scope, self._flags) if scope else _NO_PLAN

    def locate(self, filename: str) -> str | None:
        is_own = filename in self._sources.files and self._sources.is_own(filename)
        return filename if is_own else None
