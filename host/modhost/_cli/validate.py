"""`modhost validate`: what a mod does and what is wrong with it."""

import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import anyio
import click

from modhost._api.host import Host
from modhost._api.inspection import Inspection
from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._base.notices import quoted
from modhost._base.raised import ADAPTER_EVENTS, MCP_EVENTS, unraised
from modhost._cli.common import MEMORY_STORE, as_json, grants_option, say
from modhost._cli.contract import declared_keys
from modhost._cli.limits import limits_option
from modhost._cli.trial import try_loading
from modhost._packages import NotAMod, Package, read_package
from modhost._packages.manifest import MANIFEST
from modhost._packages.reading import SCRIPT_SUFFIXES
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS, NOUNS, suggest
from modhost_abi.limits import Limits

_Report = dict[str, Any]
_IN_THE_GUEST = ("ui.resolve", "prompt.media")  # Methods that raise no event.
_KINDS = {
    True: "guard (if a hook fails, the event is refused)",
    False: "observer (if a hook fails, it is skipped)",
}


@click.command()
@click.argument("mod")
@grants_option
@limits_option
@click.option("--json", "in_json", is_flag=True, help="Print one JSON object.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def command(mod: str, grants: Grants, limits: Limits, in_json: bool, strict: bool) -> None:
    """List what a mod uses, and check that it loads.

    MOD is a folder, a zip, or one source or .wasm file. It is loaded in a sandbox, with no grants.
    """
    report = check(mod, grants, limits)
    report["ok"] = not (report["errors"] or (strict and report["warnings"]))
    if in_json:
        say(as_json(report))
    else:
        _show(report)
    sys.exit(0 if report["ok"] else 1)


def check(mod: str, grants: Grants, limits: Limits) -> _Report:
    """The report, which always has `errors` and `warnings`. `grants` only mark the needs met."""
    report: _Report = {"ok": False, "events": [], "calls": [], "errors": [], "warnings": []}
    try:
        report |= anyio.run(_examine, read_package(mod, limits), grants, limits)
    except NotAMod as error:
        report["warnings"].append(f"a valid plugin, but no mod: {error}")
    except LoadError as error:
        report["errors"].append(str(error))
    return report


async def _examine(package: Package, grants: Grants, limits: Limits) -> _Report:
    async with Host(limits=limits, store=MEMORY_STORE, one_wall=True) as host:
        found = await host.inspect(package, grants=grants)
        if found.next_to:  # Only a policy mod may skip tiers, so judge it as one.
            found = await host.inspect(package, grants=grants, tier="prepend")
        report = _report(package, found)
        if found.ok and (fault := await try_loading(host, package, found)):
            report["errors" if fault.is_error else "warnings"].append(fault.text)
            report["traceback"] = fault.traceback
    return report


def _report(package: Package, found: Inspection) -> _Report:
    report = asdict(found)
    errors = [*report.pop("problems"), *_undeclared_state(package, found)]
    if prefix := package.manifest.reserved_prefix:
        errors.append(f'{MANIFEST}: names that start with "{prefix}" are reserved; rename the mod')
    warnings = [*found.warnings, *_unknown_calls(package, found)]
    guarded = [hook.pattern for hook in found.hooks] if found.guard else []
    own = ["command.run"] if found.commands else []
    report["deaf_to"] = deaf = unraised(guarded, [*ADAPTER_EVENTS, *own])
    report["agents_only"] = unraised(set(guarded) - set(deaf), [*MCP_EVENTS, *own])
    report["agents_only"].sort()
    warnings += [
        f"no adapter raises {event}, so its guard runs only where the embedder dispatches that"
        for event in deaf
    ]
    return report | {"errors": errors, "warnings": warnings, "advice": _advice(package, found)}


def _advice(package: Package, found: Inspection) -> str | None:
    if not found.guard or package.manifest.modhost.guard or found.next_to:
        return None
    return (
        f'if it only logs or counts, put "modhost": {{"observer": true}} in {MANIFEST}, '
        "so that a failure does not stop the agent"
    )


def _undeclared_state(package: Package, found: Inspection) -> Iterator[str]:
    """Only scripts must have a contract, since it is written in TypeScript."""
    if package.types is None and found.language != "javascript":
        return
    declared = declared_keys(package.types or "", found.name)
    references = (each for use in found.uses.get("state", {}).values() for each in use)
    used = {each["key"] for each in references if each["plugin"] == found.name}
    contract = package.manifest.types or f'a .d.ts file, named by "types" in {MANIFEST}'
    for key in sorted(used - declared) if declared is not None else ():
        place = _place(package, f"['\"`]{re.escape(key)}['\"`]")
        yield (
            f"{place}: {found.name}.{key} is not declared; add "
            f'interface PluginState {{ "{found.name}": {{ "{key}": ... }} }} to {contract}'
        )


def _unknown_calls(package: Package, found: Inspection) -> Iterator[str]:
    for call in found.calls:
        if call not in (*CALLS, *_IN_THE_GUEST) and call.partition(".")[0] in NOUNS:
            hint = f"did you mean $.{close}?" if (close := suggest(call)) else "see the reference"
            yield f"{_place(package, re.escape(call))}: $.{call} is no standard method; {hint}"


def _place(package: Package, pattern: str) -> str:
    """The scan keeps no positions for names, so give the first line that spells one."""
    source = package.source
    for path, content in source.files.items() if source.language != "wasm" else ():
        is_code = path.endswith((".py", *SCRIPT_SUFFIXES))
        if is_code and (match := re.search(pattern.encode(), content)):
            line = content.count(b"\n", 0, match.start()) + 1
            return f"{path}:{line}"
    return source.entry


def _show(report: _Report) -> None:
    if "name" in report:
        say(" ".join(filter(None, (report["name"], report["version"]))), bold=True)
        for label, text in _facts(report):
            say(f"  {label + ':':<14}{text}")
    for warning in report["warnings"]:
        say(f"warning: {warning}", fg="yellow")
    for error in report["errors"]:
        say(f"error: {error}", fg="red")
    for line in quoted(report.get("traceback", "")):
        say(line)
    if not report["ok"]:
        say("Validation failed", fg="red", bold=True)
    else:
        say(f"Validation passed{' with warnings' if report['warnings'] else ''}", fg="green")


def _facts(report: _Report) -> Iterator[tuple[str, str]]:
    yield "language", report["language"]
    yield "kind", _KINDS[report["guard"]]
    if report["advice"]:
        yield "note", report["advice"]
    for hook in report["hooks"]:
        yield "hook", _describe_hook(hook)
    yield "calls", ", ".join(f"$.{call}" for call in report["calls"]) or "nothing on $"
    for subject in ("env", "state"):
        for use, names in report["uses"].get(subject, {}).items():
            if names:
                shown = (n if subject == "env" else f"{n['plugin']}.{n['key']}" for n in names)
                yield f"{subject} {use}", ", ".join(shown)
    for label in ("commands", "tools"):
        if report[label]:
            yield label, ", ".join(report[label])
    if report["next_to"]:
        yield "tier", "prepend or append, since it calls next.to"
    for need in report["needs"]:
        yield "granted" if need["granted"] else "needs", f"{need['grant']}: it {need['reason']}"
    if events := ", ".join(report["agents_only"]):
        yield "note", f"FastMCP and the MCP proxy do not raise {events}; an agent's loop does"
    for call, how in report["providers"].items():
        yield "provider", f"$.{call} needs {how}"
    if report["unserved"]:
        yield "unserved", f"{', '.join(report['unserved'])} (the embedder must raise or provide)"
    if foreign := [name for name in report["events"] if name not in EVENTS and "*" not in name]:
        yield "own events", f"{', '.join(foreign)} (the embedder or a mod must add them)"


def _describe_hook(hook: dict[str, Any]) -> str:
    matcher = "" if hook["matcher"] is None else f" {as_json(hook['matcher'])}"
    place = f"{hook['file']}:{hook['line']}" if hook["line"] else hook["file"]
    gating = f"gating hook {'with' if hook['catches'] else 'without'} .catch" * hook["gates"]
    return f"{hook['pattern']}{matcher}  ({', '.join(filter(None, (place, gating)))})"
