"""One tool call through one Python hook, by each way in; and the commands, from start to exit."""

import itertools
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import orjson

from benchmarks import work
from benchmarks.harness import ROOT, Bench, modhost_command
from benchmarks.peers import modhost, save
from benchmarks.wide import EVENT_KB, Series, frameworks, timed
from benchmarks.wide.frameworks import Send
from benchmarks.wide.loading import write_sized
from benchmarks.work import Json
from modhost import Session, blocking

Opened = AbstractAsyncContextManager[Send]
Interface = Callable[[Path | None], Opened]  # Given no mod, it leaves modhost out.

_TEST = """test('case {n}', async ($, on) => {{
  on('tool.call', () => ({{ result: 'ok' }}))
  expect((await $.tool.call({{ tool: 'Bash', command: 'ls {n}' }})).result).toBe('ok')
}})
"""


def _text(answer: Json) -> Any:
    return answer.get("deny") or answer["result"]


@asynccontextmanager
async def _async_api(session: Session | None) -> AsyncIterator[Send]:
    assert session

    async def send(command: str) -> Any:
        e = {"tool": "Bash", "command": command}
        return _text(await session.dispatch("tool.call", e, work.core))

    yield send


@asynccontextmanager
async def _call_tool(session: Session | None) -> AsyncIterator[Send]:
    assert session

    async def run(arguments: Json) -> str:
        return await frameworks.bash(**arguments)

    async def send(command: str) -> Any:
        return _text(await session.call_tool("Bash", {"command": command}, run))

    yield send


@asynccontextmanager
async def _in_session(
    interface: Callable[[Session | None], Opened], mod: Path | None
) -> AsyncIterator[Send]:
    async with modhost.start() as peer, peer.chain() as chain:
        if mod:
            await chain.load(mod)
        async with interface(chain.session if mod else None) as send:
            yield send


@asynccontextmanager
async def _blocking_api(mod: Path | None) -> AsyncIterator[Send]:
    """This and the next two block the event loop, which has nothing else to do."""
    assert mod

    def core(e: Json) -> Json:
        return {"result": "ran " + e["command"]}

    async def send(command: str) -> Any:
        return _text(session.dispatch("tool.call", {"tool": "Bash", "command": command}, core))

    with blocking.Host() as host, host.session("acme") as session:
        session.load(mod)
        yield send


@contextmanager
def _json_lines(command: list[str]) -> Iterator[Callable[[Json], Any]]:
    def exchange(message: Json) -> Any:
        assert child.stdin and child.stdout
        child.stdin.write(orjson.dumps(message) + b"\n")
        child.stdin.flush()
        return orjson.loads(child.stdout.readline())

    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        yield exchange


@asynccontextmanager
async def _run_command(mod: Path | None) -> AsyncIterator[Send]:
    async def send(command: str) -> Any:
        answer = exchange({"tool": "Bash", "command": command})
        return answer.get("deny") or "ran " + answer["result"]["command"]  # Its core only echoes.

    with _json_lines(modhost_command("run", mod, "--event", "tool.call")) as exchange:
        yield send


@asynccontextmanager
async def _mcp_proxy(mod: Path | None) -> AsyncIterator[Send]:
    ids = itertools.count()

    async def send(command: str) -> Any:
        params = {"name": "bash", "arguments": {"command": command}}
        request = {"jsonrpc": "2.0", "id": next(ids), "method": "tools/call", "params": params}
        return exchange(request)["result"]["content"][0]["text"]

    proxy = modhost_command("mcp", mod, "--") if mod else []
    with _json_lines(
        [*proxy, sys.executable, str(Path(__file__).with_name("tool_server.py"))]
    ) as exchange:
        yield send


async def _measure(interface: Interface, modded: bool, bench: Bench, kb: float) -> list[float]:
    [hook] = bench.hooks(1)
    commands = (f"echo {n:0{int(kb * 1_000)}}" for n in itertools.count())

    def check(command: str, output: str) -> None:
        work.expect(output, f"ran {command}")

    async with interface(modhost.write(hook, bench.folder / "guard") if modded else None) as send:
        work.expect(
            await send(hook.forbidden), hook.forbidden if modded else f"ran {hook.forbidden}"
        )
        return await timed(bench, send, commands, check)


async def _whole_command(bench: Bench, arguments: list[object], printed: str) -> list[float]:
    def check(command: list[str], done: subprocess.CompletedProcess[bytes]) -> None:
        if done.returncode or printed.encode() not in done.stdout + done.stderr:
            raise work.WrongAnswer((done.stdout + done.stderr).decode()[-300:])

    commands = itertools.repeat(modhost_command(*arguments))
    return await timed(bench, partial(anyio.run_process, check=False), commands, check)


async def _run_once(bench: Bench, count: float) -> list[float]:
    mods = [
        modhost.write(hook, bench.folder / f"m{hook.serial}") for hook in bench.hooks(int(count))
    ]
    event = ["--event", "tool.call", "--input", '{"tool": "Bash", "command": "ls -l"}']
    return await _whole_command(bench, ["run", *mods, *event], "ls -l")


async def _validate(bench: Bench, kilobytes: float) -> list[float]:
    mod = write_sized(bench, bench.hooks(1)[0], kilobytes)
    return await _whole_command(bench, ["validate", mod, "--json"], "tool.call")


async def _test(bench: Bench, count: float) -> list[float]:
    mod = bench.folder / "tested"
    for folder in (".claude-plugin", "hooks", "tests"):
        (mod / folder).mkdir(parents=True, exist_ok=True)
    modhost.write(bench.hooks(1, language="javascript")[0], mod / "hooks" / "register")
    save(mod / ".claude-plugin" / "plugin", ".json", '{"name": "tested"}')
    save(mod / "hooks" / "hooks", ".json", '{"modules": ["./register.js"]}')
    cases = "".join(_TEST.format(n=n) for n in range(int(count)))
    (mod / "tests" / "a.test.ts").write_text(
        f"import {{ expect, test }} from 'claude-code/testing'\n{cases}"
    )
    return await _whole_command(bench, ["test", mod], f" {count} pass")


def interfaces() -> Iterator[Series]:
    own: dict[str, Interface] = {
        "Session.dispatch": partial(_in_session, _async_api),
        "Session.call_tool": partial(_in_session, _call_tool),
        "modhost.blocking": _blocking_api,
        "modhost run, a line of stdin": _run_command,
    }
    wrapped: dict[str, Interface] = {
        "a stdio MCP server": _mcp_proxy,
        "LangGraph": partial(_in_session, frameworks.langgraph),
        "FastMCP": partial(_in_session, frameworks.fastmcp),
        "Pydantic AI": partial(_in_session, frameworks.pydantic_ai),
    }
    for title, interface in own.items():
        yield Series(title, "KB", EVENT_KB, partial(_measure, interface, True))
    for title, interface in wrapped.items():
        yield Series(f"{title} alone", "KB", EVENT_KB, partial(_measure, interface, False))
        yield Series(f"{title} with a mod", "KB", EVENT_KB, partial(_measure, interface, True))
    yield Series("modhost run, start to exit", "mods", (1, 25, 250), _run_once)
    yield Series("modhost validate, start to exit", "KB", (1, 100, 1_000), _validate)
    yield Series("modhost test, start to exit", "tests", (1, 10, 100), _test)
