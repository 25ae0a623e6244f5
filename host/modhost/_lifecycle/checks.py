"""What follows from a mod's scan and its `on` calls: what stops it from loading."""

from collections.abc import Container, Iterator
from typing import Any

from modhost._base.grants import Grants, remedy
from modhost._capabilities.tool_checks import full_name
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.chain.rules import may_skip_to
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS, NOUNS, suggest
from modhost_abi.events.patterns import is_glob, selects, well_formed
from modhost_abi.wire.records import BUILTIN, TIERS, USER
from modhost_abi.wire.scan import Problem, Scan, ScannedHook

_MOST_SUGGESTIONS = 10  # Each is a search of the catalogue.


def serves_itself(name: str, scan: Scan, hook: ScannedHook) -> bool:
    if hook.pattern == "command.run":
        field, own = "command", set(scan.commands)
    elif hook.pattern == "tool.call":
        field, own = "tool", {full_name(name, tool) for tool in scan.tools}
    else:
        return False
    wanted = (hook.matcher or {}).get(field)
    choices = wanted if isinstance(wanted, list) else [wanted]
    return all(isinstance(each, str) and each in own for each in choices)


def unknown_events(scan: Scan, known: Container[str] = ()) -> Iterator[Problem]:
    """Names under a noun of their own pass, since some mod may add it."""
    misspelt = 0
    for hook in scan.hooks:
        pattern = hook.pattern
        name = pattern.removeprefix("!")
        if not well_formed(pattern):
            why = f'"{pattern:.80}" is not an event or a pattern such as "tool.*"'
        elif name in EVENTS or name in known or name.partition(".")[0] not in NOUNS:
            continue
        elif is_glob(name):
            if any(selects(name, event) for event in EVENTS):
                continue
            why = f'"{pattern:.80}" selects no event'
        else:
            misspelt += 1
            close = suggest(name) if misspelt <= _MOST_SUGGESTIONS else None
            why = f'"{name:.80}" is not an event' + (f'. Did you mean "{close}"?' if close else "")
        yield Problem(hook.file, hook.line, why)


def perhaps_own(scan: Scan) -> set[str]:
    """The calls that may be of methods that it adds itself. Which ones are is known only once its
    `engine.create` hook has run."""
    if "engine.create" not in scan.events:
        return set()
    return {call for call in scan.calls if call.partition(".")[0] not in NOUNS}


def missing_grants(
    scan: Scan, grants: Grants, tier: int, own: Container[str] = ()
) -> Iterator[tuple[str, str]]:
    """Each thing that it uses without a grant, and the grant. `own` are its own added methods."""
    for call in scan.calls:
        exists = call in CALLS or call.partition(".")[0] not in NOUNS
        if exists and call not in own and not call.startswith("env."):
            if not grants.allows_call(call):
                yield f"calls $.{call}", remedy(call)
    for name in dict.fromkeys((*scan.env_reads, *scan.env_writes)):
        if not grants.allows_env(name):
            yield f"uses the variable {name:.80}", remedy("env.get", scope=name)
    for pattern in scan.events:
        event = EVENTS.get(pattern)
        privileged = tier == USER and (event.privileged if event else pattern == "classic.*")
        if (privileged or not is_glob(pattern)) and not _grants_event(grants, pattern, privileged):
            narrowed = not grants.allows_event(pattern, False)
            yield (
                f"hooks {pattern}",
                f'"{pattern}" in Grants.only_events' if narrowed else remedy(pattern, event=True),
            )


def _grants_event(grants: Grants, pattern: str, privileged: bool) -> bool:
    names = [name for name in EVENTS if selects(pattern, name)] if is_glob(pattern) else [pattern]
    return any(grants.allows_event(name, privileged) for name in names)


def forbidden_skips(scan: Scan, tier: int) -> Iterator[str]:
    for target in scan.next_to:
        if not may_skip_to(tier, target):
            yield f'a {TIERS[tier]} mod cannot call next.to(e, "{target:.20}")'


def registration_faults(
    hooks: HookTable, scanned: Container[str] | None, tier: int
) -> Iterator[str]:
    """`scanned` are the patterns that policy mods were told of; None for trusted code."""
    bare: set[str] = set()
    for index, hook in enumerate(hooks):
        call = f'on("{hook.pattern:.80}")'
        if scanned is not None and hook.pattern not in scanned:
            yield f"{call} is not in the scan; call on() directly, with a literal event name"
        if hook.matcher is None:
            if hook.pattern in bare:
                yield f"{call} is registered twice without a matcher"
            bare.add(hook.pattern)
        elif fault := hooks.faults.get(index):
            yield f"{call}: {fault}"
        if hook.pattern == "engine.create" and hook.catches:
            yield f"{call} cannot have a .catch"
        if hook.pattern == "turn.step" and not hook.generator:
            yield (
                f"{call} streams, so its hook must be an async generator "
                "(the Rust, Go and C SDKs have none; write it in Python or TypeScript)"
            )
        if (
            hook.pattern.startswith("telemetry.")
            and tier < BUILTIN
            and not _for_collector(hook.matcher)
        ):
            yield f'{call} needs the matcher {{"to": "collector"}}'


def _for_collector(matcher: dict[str, Any] | None) -> bool:
    return matcher is not None and matcher.get("to") == "collector"


def uses(scan: Scan) -> dict[str, Any]:
    """The `uses` of `plugin.register`."""
    listed: dict[str, Any] = {"events": scan.events, "calls": scan.calls}
    if scan.env_reads or scan.env_writes:
        listed["env"] = {"reads": scan.env_reads, "writes": scan.env_writes}
    if scan.state_reads or scan.state_writes:
        listed["state"] = {
            use: [{"plugin": plugin, "key": key} for plugin, key in references]
            for use, references in (("reads", scan.state_reads), ("writes", scan.state_writes))
        }
    return listed
