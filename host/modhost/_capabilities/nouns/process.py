"""`$.process`: granted programs, with no shell and none of the host's environment."""

import codecs
import errno
import os
import re
import shutil
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from typing import Annotated, Any

import anyio
import anyio.abc
import anyio.lowlevel
import msgspec

from modhost._base.confined import resolve_within
from modhost._base.errors import CallError
from modhost._base.grants import Grants, remedy
from modhost._capabilities.arguments import shaped
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost_abi.limits import Limits
from modhost_abi.values import Value, encode

_DEFAULT_MS = 30_000
_CHUNK_BYTES = 64 << 10
_FRAME_BYTES = 256  # Of a result, beside its output.
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_STREAMS = ("stdout", "stderr")
# Each makes a granted program, or the interpreter on its `#!` line, run code of the mod's choice.
_LOADER_VARIABLE = re.compile(
    r"(LD_|DYLD_|BASH_FUNC_|GIT_CONFIG).*|PATH|GCONV_PATH|GLIBC_TUNABLES|LOCPATH|BASH_ENV|ENV"
    r"|SHELLOPTS|PS4|ZDOTDIR|PYTHON(PATH|HOME|STARTUP|USERBASE|WARNINGS|INSPECT|PYCACHEPREFIX)"
    r"|NODE_(OPTIONS|PATH)|PERL5?(LIB|OPT|DB)|RUBY(LIB|OPT)|CLASSPATH"
    r"|(_|JDK_)JAVA_OPTIONS|JAVA_TOOL_OPTIONS|OPENSSL_(CONF|ENGINES|MODULES)|GIT_EXEC_PATH"
)

_Argv = Annotated[list[str], msgspec.Meta(min_length=1)]
_Sink = Callable[[str, bytes], Awaitable[None]]


class _Place(msgspec.Struct, kw_only=True):
    cwd: str | None = None
    env: dict[str, str] | None = None


class _RunInit(_Place, rename="camel"):
    stdin: str | None = None
    timeout_ms: Annotated[float, msgspec.Meta(gt=0)] | None = None


class _Run(msgspec.Struct):
    argv: _Argv
    init: _RunInit | None = None


class _Spawn(_Place):
    argv: _Argv
    input: str | None = None


@dataclass(frozen=True)
class _Command:
    name: str  # As the mod wrote it, for messages.
    argv: list[str]
    cwd: str
    env: dict[str, str]


async def run(e: Mapping[str, Any], grants: Grants, limits: Limits, cwd: str) -> dict[str, Any]:
    call = shaped(e, _Run)
    init = call.init or _RunInit()
    most = limits.process_output_bytes
    kept = {stream: bytearray() for stream in _STREAMS}

    async def keep(stream: str, chunk: bytes) -> None:
        kept[stream] += chunk[: most + 1 - len(kept[stream])]

    command = _command(call.argv, init, grants, cwd)
    timeout_ms = min(init.timeout_ms or _DEFAULT_MS, limits.process_ms)
    code = await _execute(command, init.stdin, timeout_ms, keep)
    result: dict[str, Any] = {"exitCode": code if code >= 0 else 1}
    for stream in _STREAMS:  # So that the fields have one order.
        result |= {stream: "", f"is{stream.title()}Truncated": False}
    # As JSON, output takes up to six times its size. The shorter stream leaves the other its rest.
    room = max(0, limits.message_bytes - _FRAME_BYTES)
    share = room // 2
    for stream, data in sorted(kept.items(), key=lambda item: len(item[1])):
        whole = _decoder().decode(data[:most], final=len(data) <= most)
        result[stream], size = _fitted(whole, share)
        result[f"is{stream.title()}Truncated"] = len(data) > most or result[stream] != whole
        share = room - size
    return result


def _fitted(text: str, most: int) -> tuple[str, int]:
    """The start of the text that takes at most so many bytes inside a JSON string, and how many."""
    spelt = encode(text)[1:-1]
    if len(spelt) <= most:
        return text, len(spelt)
    while True:
        try:
            return Value(b'"%b"' % spelt[:most]).data, most
        except ValueError:  # The cut fell inside a character or its escape.
            most -= 1


async def spawn(
    e: Mapping[str, Any],
    grants: Grants,
    limits: Limits,
    cwd: str,
    emit: Callable[[dict[str, str]], Awaitable[None]],
) -> dict[str, Any]:
    """Pass each chunk to `emit`, one at a time. While it waits, the child's pipes fill up."""
    call = shaped(e, _Spawn)
    decoders = {stream: _decoder() for stream in _STREAMS}
    turn = anyio.Lock()

    async def relay(stream: str, chunk: bytes) -> None:
        if text := decoders[stream].decode(chunk, final=not chunk):
            async with turn:
                await emit({"stream": stream, "text": text})

    command = _command(call.argv, call, grants, cwd)
    code = await _execute(command, call.input, limits.process_ms, relay)
    if code >= 0:
        return {"code": code, "signal": None}
    names = {known.value: known.name for known in signal.Signals}
    return {"code": None, "signal": names.get(-code, f"SIG{-code}")}


def _decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")


def _command(argv: list[str], place: _Place, grants: Grants, session_cwd: str) -> _Command:
    env = place.env or {}
    if any("\0" in text for text in (*argv, *env, *env.values(), place.cwd or "")):
        raise CallError("arguments, variables and paths cannot hold NUL", "invalid")
    program = _program(argv[0], grants)
    for name in env:
        if not name or "=" in name:
            raise CallError(f"{name!r:.80} is not the name of a variable", "invalid")
        if _LOADER_VARIABLE.fullmatch(name):
            raise CallError(f"the variable {name!r:.80} decides what code runs, so it is refused")
        if not grants.allows_env(name):
            grant = remedy("env.set", scope=name[:80])
            raise CallError(f"the variable {name!r:.80} is not granted; it needs {grant}")
    folder = _folder(place.cwd, grants, session_cwd)
    return _Command(argv[0], [program, *argv[1:]], folder, env | {"PATH": _child_path(grants)})


def _child_path(grants: Grants) -> str:
    """The folders of the granted programs and the system's, so that `#!/usr/bin/env` works.

    The host's order is kept, so that a name means the same file to the child as to the mod.
    """
    granted = [os.fspath(entry) for entry in grants.process]
    named = [_on_path(entry) for entry in granted if "/" not in entry]
    wanted = {os.path.dirname(found) for found in named if found}
    folders = [os.path.dirname(entry) for entry in granted if "/" in entry]
    folders += [folder for folder in _host_path() if folder in wanted or "*" in granted]
    usable = (folder for folder in (*folders, *_SYSTEM_PATH) if os.pathsep not in folder)
    return os.pathsep.join(dict.fromkeys(usable))


def _program(name: str, grants: Grants) -> str:
    """The file to run, found by the host alone. A relative path is for `"*"` only."""
    granted = [os.fspath(entry) for entry in grants.process]
    for entry in granted:
        if name in (entry, os.path.basename(entry)) and entry != "*":
            return _locate(entry, name)
    if "*" in granted:
        return _locate(name, name)
    if os.path.isabs(name) and name in map(_on_path, granted):
        return name
    grant = remedy(
        "process.run", scope=name[:200] if os.path.isabs(name) or "/" not in name else None
    )
    raise CallError(f"the program {name!r:.200} is not granted; it needs {grant}")


def _locate(entry: str, name: str) -> str:
    if found := entry if "/" in entry else _on_path(entry):
        return found
    raise CallError(f"{name!r:.200} could not start: there is no such program", "ENOENT")


def _on_path(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join(_host_path()))


def _host_path() -> list[str]:
    # A relative entry would be looked up in a folder that the mod may choose.
    return [folder.rstrip("/") or "/" for folder in os.get_exec_path() if os.path.isabs(folder)]


def _folder(asked: str | None, grants: Grants, session_cwd: str) -> str:
    path = os.path.normpath(os.path.join(session_cwd, asked or ""))
    if path == os.path.normpath(session_cwd):
        return session_cwd
    with suppress(OSError):
        if real := resolve_within(path, (*grants.fs_read, *grants.fs_write)):
            return real
    grant = remedy("fs.read", scope=path[:300])
    raise CallError(f"the cwd {asked!r:.300} is outside the granted folders; it needs {grant}")


async def _execute(command: _Command, stdin: str | None, timeout_ms: float, sink: _Sink) -> int:
    """Run to the end, giving `sink` each stream's chunks and then an empty one."""
    with ExitStack() as our_ends, anyio.move_on_after(timeout_ms / 1000):
        process, pipes = await _start(command, our_ends)
        try:
            return await _attend(process, pipes, (stdin or "").encode(), sink)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            if process.returncode is None:
                _kill_group(process)
            with anyio.CancelScope(shield=True):
                await process.aclose()
    raise CallError(f"{command.name!r:.200} was stopped after {timeout_ms:g} ms", "timeout")


async def _start(command: _Command, our_ends: ExitStack) -> tuple[anyio.abc.Process, list[FileIO]]:
    # The pipes are our own because asyncio, given its own, takes a child to be running for as
    # long as any grandchild holds one open.
    await anyio.lowlevel.checkpoint_if_cancelled()
    with ExitStack() as its_ends, anyio.CancelScope(shield=True):
        try:
            ours, its = [], []
            for outward in (True, False, False):
                reading, writing = os.pipe()
                ends = FileIO(reading, "r"), FileIO(writing, "w")
                ours.append(our_ends.enter_context(ends[outward]))
                its.append(its_ends.enter_context(ends[not outward]))
                os.set_blocking(ours[-1].fileno(), False)
            process = await anyio.open_process(
                command.argv,
                stdin=its[0],
                stdout=its[1],
                stderr=its[2],
                cwd=command.cwd,
                env=command.env,
                start_new_session=True,
            )
        except OSError as error:
            what = "its cwd" if error.filename == command.cwd else "the program"
            message = f"{command.name!r:.200} could not start: {what}: {error.strerror}"
            raise CallError(message, errno.errorcode.get(error.errno or 0, "EIO")) from None
    return process, ours


async def _attend(
    process: anyio.abc.Process, pipes: list[FileIO], stdin: bytes, sink: _Sink
) -> int:
    outputs = [_Output(pipe) for pipe in pipes[1:]]
    feeding = anyio.CancelScope()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_feed, pipes[0], stdin, feeding)
        for stream, output in zip(_STREAMS, outputs, strict=True):
            tasks.start_soon(output.drain, stream, sink)
        try:
            code = await process.wait()
        finally:
            _kill_group(process)
        feeding.cancel()
        for output in outputs:
            output.expect_no_more()
    return code


def _kill_group(process: anyio.abc.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


async def _feed(pipe: FileIO, data: bytes, scope: anyio.CancelScope) -> None:
    rest = memoryview(data)
    with scope, pipe, suppress(BrokenPipeError):
        while rest:
            await anyio.wait_writable(pipe)
            rest = rest[pipe.write(rest) or 0 :]


class _Output:
    """One of a child's streams. It ends with the child, even if a daemon keeps the pipe open."""

    def __init__(self, pipe: FileIO) -> None:
        self._pipe = pipe
        self._waiting = anyio.CancelScope()
        self._ended = False

    def expect_no_more(self) -> None:
        self._ended = True
        self._waiting.cancel()

    async def drain(self, stream: str, sink: _Sink) -> None:
        while chunk := await self._read():
            await sink(stream, chunk)
        await sink(stream, b"")

    async def _read(self) -> bytes | None:
        await anyio.lowlevel.checkpoint()
        while (chunk := self._pipe.read(_CHUNK_BYTES)) is None and not self._ended:
            with anyio.CancelScope() as self._waiting:
                await anyio.wait_readable(self._pipe)
        return chunk


@asynccontextmanager
async def _room_for_a_child(context: Context) -> AsyncIterator[None]:
    if context.children >= (most := context.limits.processes):
        raise CallError(f"past Limits.processes ({most})", "limit")
    context.children += 1
    try:
        async with context.share.running_child():
            yield
    finally:
        context.children -= 1


async def _run(context: Context, call: ApiCall, e: Fields) -> Value | None:
    async with _room_for_a_child(context):
        return context.value(await run(e, context.grants, context.limits, context.cwd))


async def _spawn(context: Context, call: ApiCall, e: Fields) -> Value | None:
    async def emit(chunk: dict[str, str]) -> None:
        assert call.emit is not None
        await call.emit(encode(chunk))

    async with _room_for_a_child(context):
        return context.value(await spawn(e, context.grants, context.limits, context.cwd, emit))


def _check_scope(context: Context, e: Fields) -> None:
    _program(shaped({"argv": e.get("argv")}, _Run).argv[0], context.grants)


CAPABILITIES = {
    "run": Capability(_run, sealed=True, check_scope=_check_scope),
    "spawn": Capability(_spawn, sealed=True, check_scope=_check_scope),
}
