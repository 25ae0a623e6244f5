"""`modhost bench`: what your own mods add to an event."""

import itertools
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import anyio
import click

from modhost._api.mod import Mod
from modhost._api.session import Session, state_of
from modhost._base.records import Notice
from modhost._cli.common import TENANT, LoadOptions, as_json, mod_options, say
from modhost._cli.echoing import echo_tool, fire, parse_object
from modhost._cli.timing import AT_ONCE, Summary, duration, latencies, throughput
from modhost._dispatch.host_dispatch import Bottom, HostDispatch
from modhost._dispatch.watcher import Watcher
from modhost_abi.events.event import Event
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value

_PROBES = 9
_TOOL_CALL = {"tool": "Bash", "command": "git status --short"}


async def _load(setup: LoadOptions, session: Session) -> dict[Mod, float]:
    load_seconds = {}
    for path, options in zip(setup.mods, setup.options_by_mod(), strict=True):
        start = perf_counter()
        mod = await session.load(path, grants=setup.grants, options=options)
        load_seconds[mod] = perf_counter() - start
    return load_seconds


class _Detours(Watcher):
    """Collects, by mod, why its links cost more than a tail call does."""

    def __init__(self, event: str) -> None:
        self.found: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._event = event

    def wants(self, event: str) -> bool:
        return False

    def tap(self, event: Event, e: Value, bottom: Bottom) -> None:
        return None

    def record(self, dispatch: HostDispatch, e: Value, result: Value | None) -> None:
        for entry in dispatch.log:
            if dispatch.event.name == self._event and entry.action != "missed":
                self.found[entry.mod][entry.detour] += 1


async def _find_detours(
    session: Session, event: str, call: Callable[[], Awaitable[object]]
) -> dict[str, list[str]]:
    parts = state_of(session).parts
    before, parts.dispatcher.watcher = parts.dispatcher.watcher, (detours := _Detours(event))
    for _ in range(_PROBES):
        await call()
    parts.dispatcher.watcher = before
    found = {}
    for member in parts.mod_order.chain.members:
        if counts := detours.found.get(member.name):
            # The commonest, since a step that happens to be preempted takes a detour too.
            reasons = [counts.most_common(1)[0][0]]
            hooks = (hook for hook in member.hooks if selects(hook.pattern, event) and hook.detour)
            reasons += (f"a hook runs in a task, since {hook.detour:.200}" for hook in hooks)
            found[member.name] = [reason for reason in dict.fromkeys(reasons) if reason]
    return found


async def _measure(
    setup: LoadOptions, event: str, e: dict[str, Any], seconds: float
) -> dict[str, Any]:
    inputs, answers = itertools.repeat(e), Counter[str]()
    failures: dict[str, str] = {}

    def tally(e: object, answer: object) -> None:
        answers["denied" if isinstance(answer, dict) and "deny" in answer else "other"] += 1

    def note_failure(notice: Notice) -> None:
        if notice.kind == "failure":
            failures.setdefault(notice.mod, notice.text)

    async with (
        setup.host() as host,
        host.session(TENANT, cores={"tool.call": echo_tool}, on_notice=note_failure) as session,
    ):
        load_seconds = await _load(setup, session)
        call = partial(fire, session, event, trace=None)
        await latencies(call, inputs, tally, seconds / 10)  # To warm up.
        before = {mod: mod.usage.cpu_ms for mod in load_seconds}
        latency = Summary.of(await latencies(call, inputs, tally, seconds))
        mods = [
            {
                "name": mod.name,
                "load_seconds": load_seconds[mod],
                "cpu_seconds": (mod.usage.cpu_ms - cpu_ms) / 1e3 / latency.samples,
            }
            for mod, cpu_ms in before.items()
        ]
        detours = await _find_detours(session, event, partial(call, e))
        for mod in mods:
            mod["detours"] = detours.get(str(mod["name"]), [])
        rate = await throughput(call, inputs, tally, seconds)
    return {
        "event": event,
        "latency_seconds": asdict(latency),
        "per_second": rate,
        "denied_share": answers["denied"] / answers.total(),
        "mods": mods,
        "failures": failures,
    }


def _show(report: dict[str, Any]) -> None:
    latency = Summary(**report["latency_seconds"])
    say(f"{report['event']}, {latency.samples:,} dispatches")
    say(f"  median      {duration(latency.median)}")
    say(f"  p99         {duration(latency.p99)}")
    say(f"  throughput  {report['per_second']:,.0f} a second, {AT_ONCE} at once")
    if report["denied_share"]:
        say(f"  denied      {report['denied_share']:.0%}")
    say()
    say(f"{'mod':<24} {'CPU an event':>12} {'load':>10}", bold=True)
    for mod in report["mods"]:
        cpu, load = duration(mod["cpu_seconds"]), duration(mod["load_seconds"])
        say(f"{mod['name']:<24} {cpu:>12} {load:>10}")
    if slow := [mod for mod in report["mods"] if mod["detours"]]:
        say()
        say("Off the fast path", bold=True)
        for mod in slow:
            for why in mod["detours"]:
                say(f"  {mod['name']}: {why}")


@click.command()
@mod_options
@click.option("--event", default="tool.call", show_default=True, help="The event to send.")
@click.option(
    "--input",
    "text",
    metavar="JSON",
    help="Its fields. [default: for tool.call, a short Bash command]",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=1.0,
    show_default=True,
    help="How long to measure latency, and then throughput.",
)
@click.option("--json", "json_output", is_flag=True, help="Print the figures as JSON.")
def command(
    setup: LoadOptions, event: str, text: str | None, seconds: float, json_output: bool
) -> None:
    """Time an event through your mods.

    No tool is run, but the mods' own calls are real, and are made thousands of times. So without
    --store they get a temporary store, not your own. The first load in each language includes
    starting its runtime. Hooks that miss the fast path are listed, with the reason. The exit
    code is 1 if a hook failed.
    """
    if math.isnan(seconds):  # It passes every range, and no clock ever reaches it.
        raise click.BadParameter("nan is not a time", param_hint="--seconds")
    default = _TOOL_CALL if event == "tool.call" else {}
    e = default if text is None else parse_object(text)
    with tempfile.TemporaryDirectory() as folder:
        setup = replace(setup.staged(), store=setup.store or str(Path(folder, "store.sqlite")))
        report = anyio.run(_measure, setup, event, e, seconds)
    if json_output:
        say(as_json(report))
    else:
        _show(report)
    for mod, why in report["failures"].items():
        say(f"{mod} failed, so these figures time a failure: {why}", err=True, fg="red")
    if report["failures"]:
        raise click.exceptions.Exit(1)
