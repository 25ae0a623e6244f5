"""`modhost demo`: real tool calls through the sample mods, and a runaway mod being stopped."""

import os
import subprocess
import time
from pathlib import Path
from typing import Any

import anyio
import click

from modhost._api.host import Host
from modhost._api.session import Session
from modhost._base.records import Question, Trace, TracedLink
from modhost._cli.common import MEMORY_STORE, PACKAGE, say
from modhost._packages import inline_package
from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Source

_SAMPLES = {
    "call-tally": "Python",
    "loop-breaker": "TypeScript",
    "force-push-guard": "Python",
    "ask-first": "Python",
    "secret-redactor": "Python",
}
_PROJECT = Path(__file__).with_name("demo_project")  # So that the demo needs nowhere to write.
_RUNAWAY = b"""
def register(on):
    @on("tool.call")
    async def spin(api, e, next):
        while True:
            pass
"""
_BUDGET_MS = 1_000
_THINKING_SECONDS = 0.4
_VERDICTS = {
    "passed": ("allowed", "green"),
    "rewrote": ("rewrote", "yellow"),
    "answered": ("rewrote", "yellow"),  # The result, that is.
    "refused": ("denied", "red"),
}


@click.command()
def command() -> None:
    """Watch the sample mods guard real tool calls."""
    anyio.run(_demo)


async def _run_tool(e: dict[str, Any]) -> dict[str, Any]:
    """An agent's Read and Bash."""
    if e["tool"] == "Read":
        return {"result": (_PROJECT / e["file_path"]).read_text()}
    # The folder may lie inside a repository, which git must not find.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull}
    done = await anyio.run_process(
        e["command"], cwd=_PROJECT, env=env, stderr=subprocess.STDOUT, check=False
    )
    return {"result": done.stdout.decode(errors="replace")}


async def _demo() -> None:
    async with (
        Host(store=MEMORY_STORE, limits=Limits(hook_ms=_BUDGET_MS), one_wall=True) as host,
        host.session("acme", ask=_say_no) as session,
    ):
        say("1. A customer loads five mods, each into its own WASM sandbox.", bold=True)
        for name, language in _SAMPLES.items():
            mod = await session.load(PACKAGE / "_samples" / name)
            say(f"   {name:<18}{language:<12}{'guard' if mod.guard else 'observer'}")
        say()
        say("2. Their agent calls real tools, in a sample project.", bold=True)
        say("   A hook is charged for its CPU, but not for what it awaits.")
        await _show_call(session, "Bash", command="ls")
        await _show_call(session, "Bash", command="git push --force origin main")
        await _show_call(session, "Read", file_path=".env")
        await _show_call(session, "Read", file_path="deploy.ini")
        await _show_call(session, "Bash", command="rm -rf build")
        say()
        say("   /tally", fg="cyan", bold=True)
        say(f"     {(await session.dispatch('command.run', {'command': 'tally'}))['text']}")
        say()
        await _show_runaway(host, session)
    say()
    say("Write your own: modhost new my-mod", bold=True)


async def _show_runaway(host: Host, neighbour: Session) -> None:
    say("3. Another customer's mod runs `while True: pass` on the same worker.", bold=True)
    source = Source("python", "runaway.py", {"runaway.py": _RUNAWAY})
    waits, stopped = [], anyio.Event()

    async def keep_calling() -> None:
        while not stopped.is_set():
            began = time.perf_counter()
            await neighbour.dispatch("command.run", {"command": "tally"})
            waits.append((time.perf_counter() - began) * 1000)
            await anyio.sleep(0.01)

    async with host.session("globex") as session, anyio.create_task_group() as group:
        await session.load(inline_package("runaway", source))
        group.start_soon(keep_calling)
        await _show_call(session, "Bash", command="ls")
        stopped.set()
    say()
    typical = sorted(waits)[len(waits) // 2]
    say(f"   Meanwhile the first customer had {len(waits)} answers (median {typical:.1f} ms).")


async def _say_no(question: Question) -> str:
    say(f"     {question.mod} asks: {question.text}", fg="magenta")
    await anyio.sleep(_THINKING_SECONDS)
    say("     The demo answers for you: No", fg="magenta")
    return "No"


async def _show_call(session: Session, tool: str, **arguments: str) -> None:
    say()
    say(f"   {tool}: {' '.join(arguments.values())}", fg="cyan", bold=True)
    trace = Trace()
    answer = await session.dispatch(
        "tool.call", {"tool": tool, **arguments}, _run_tool, trace=trace
    )
    for link in trace.links:
        if link.action != "missed":
            _show_link(link)
    if "deny" in answer:
        say(f"     => denied: {answer['deny']}", fg="red")
    else:
        say(f"     => {' '.join(answer['result'].split())}", fg="green")


def _show_link(link: TracedLink) -> None:
    verdict, colour = ("stopped", "red") if link.reason else _VERDICTS[link.action]
    times = f"cpu {link.cpu_ms:7.2f} ms   await {link.await_ms:7.2f} ms"
    click.echo(f"     {link.mod:<18}{click.style(f'{verdict:<9}', fg=colour)}{times}")
