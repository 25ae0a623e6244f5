"""What a mod would do and would need, found without running any of its code."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from modhost._base.grants import Grants, remedy
from modhost._base.records import Tier
from modhost._capabilities.table import has_answer
from modhost._capabilities.tool_checks import name_fault
from modhost._instances.program import ModSpec, Program
from modhost._lifecycle import checks
from modhost._lifecycle.loaded_mod import LoadedMod
from modhost._lifecycle.session import SessionState
from modhost._packages import Package
from modhost._packages.uploads import read_upload, upload_of_bytes
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS, NOUNS
from modhost_abi.events.patterns import selects
from modhost_abi.wire.records import TIERS
from modhost_abi.wire.scan import Scan

_OF_A_TURN = ("session.model", "session.messages", "session.turns", "session.usage")
_OR_A_TURN = ", or an adapter or Session.turn()"


@dataclass(frozen=True, slots=True)
class InspectedHook:
    pattern: str
    file: str
    line: int
    matcher: dict[str, Any] | None  # None also where the source does not spell it out.
    catches: bool
    gates: bool  # It may be asked about an event that it can refuse.


@dataclass(frozen=True, slots=True)
class Need:
    """Something that a mod does beyond what every mod may."""

    reason: str  # "calls $.http.fetch"
    grant: str  # 'Grants(http=["api.example.com"])'. Hosts and folders are only examples.
    granted: bool  # By the grants that it was inspected with.


@dataclass(frozen=True, kw_only=True, slots=True)
class Inspection:
    """Returned by `Host.inspect`; `dataclasses.asdict` makes it JSON-shaped. Its text is as the
    mod wrote it, so escape it for wherever it goes."""

    name: str
    version: str | None
    language: str
    digest: str
    guard: bool  # Otherwise it is an observer.
    hooks: list[InspectedHook]
    events: list[str]
    calls: list[str]
    uses: dict[str, Any]  # As policy mods are told: events, calls, and any env and state.
    commands: list[str]
    tools: list[str]
    next_to: list[str]  # The tiers that it skips to, which only a policy mod may.
    options: dict[str, dict[str, Any]]  # As its manifest declares them, for a settings form.
    needs: list[Need]
    providers: dict[str, str]  # The calls that reject unless the embedder answers them, and how to.
    unserved: list[str]  # Events and calls that are left to the embedder to raise or answer.
    problems: list[str]  # Each stops it from loading, whatever it is granted.
    warnings: list[str]

    @property
    def ok(self) -> bool:
        """Whether the scan found no problem. It may still lack a grant, or fail when it runs."""
        return not self.problems


async def inspect(
    session: SessionState,
    source: str | os.PathLike[str] | Package | bytes,
    tier: Tier,
    grants: Grants,
    filename: str | None = None,
) -> Inspection:
    """Raises `LoadError` if the files cannot be read as a mod at all."""
    package = source
    if isinstance(package, bytes):
        read = partial(read_upload, upload_of_bytes(filename, package), session.services.limits)
        package = await session.services.programs.read_with(session.tenant.share, read)
    elif not isinstance(package, Package):
        package = await session.services.programs.read(session.tenant.share, package)
    program, index = Program(package, {}), TIERS.index(tier)
    spec = ModSpec(
        program=program, source=package, options={}, id=package.name, tier=index, grants=grants
    )
    await session.ready()
    (await session.loader.open(spec, LoadedMod(session))).close()
    return _report(program, index, grants, session.parts.known_names())


def _report(program: Program, tier: int, grants: Grants, known: set[str]) -> Inspection:
    package, scan = program.package, program.scan
    problems = [
        *scan.errors,
        *checks.unknown_events(scan, known),
        *checks.forbidden_skips(scan, tier),
    ]
    return Inspection(
        name=package.name,
        version=package.version,
        language=package.source.language,
        digest=package.digest,
        guard=program.is_guard(tier),
        hooks=list(_hooks(package.name, scan)),
        events=scan.events,
        calls=list(scan.calls),
        uses=copy.deepcopy(checks.uses(scan)),
        commands=list(scan.commands),
        tools=list(scan.tools),
        next_to=list(scan.next_to),
        options={key: each.schema() for key, each in package.manifest.user_config.items()},
        needs=_needs(scan, tier, grants),
        providers=_providers(scan, known),
        unserved=_unserved(scan, known),
        problems=[str(problem) for problem in problems],
        warnings=[
            *package.warnings,
            *(str(each) for each in scan.problems if each.warning),
            *filter(None, (name_fault(package.name, tool) for tool in scan.tools)),
        ],
    )


def _hooks(name: str, scan: Scan) -> Iterator[InspectedHook]:
    gates = [event.name for event in EVENTS.values() if event.gate]
    for hook in scan.hooks:
        gating = any(selects(hook.pattern, gate) for gate in gates)
        gating = gating and not checks.serves_itself(name, scan, hook)
        # The scan is cached and judged again at load, so the caller gets no part of it to edit.
        matcher = copy.deepcopy(hook.matcher)
        yield InspectedHook(hook.pattern, hook.file, hook.line, matcher, hook.catches, gating)


def _needs(scan: Scan, tier: int, grants: Grants) -> list[Need]:
    own = checks.perhaps_own(scan)
    missing = dict(checks.missing_grants(scan, grants, tier, own))
    needed = dict(checks.missing_grants(scan, Grants(), tier, own)) | missing
    needs = [Need(reason, grant, reason not in missing) for reason, grant in needed.items()]
    return needs + [
        Need(f"gives a program {name:.80}", remedy("env.set", scope=name), grants.allows_env(name))
        for name in sorted(set(scan.child_env))
    ]


def _providers(scan: Scan, known: set[str]) -> dict[str, str]:
    found = {}
    for call in sorted(set(scan.calls) - known - checks.perhaps_own(scan)):
        if call == "ui.ask":
            found[call] = "Host.session(ask=...)"
        elif call not in CALLS:
            if call.partition(".")[0] not in NOUNS:
                found[call] = f'Host.provide("{call}", ...), or a mod that adds it'
        elif call != "tool.check" and not has_answer(call):
            if EVENTS[CALLS[call].event].op:
                found[call] = f'Host.provide("{call}", ...)' + _OR_A_TURN * (call in _OF_A_TURN)
            else:
                found[call] = f'Host.session(cores={{"{call}": ...}})'
    return found


def _unserved(scan: Scan, known: set[str]) -> list[str]:
    names = {name: name for name in scan.events}
    names |= {call: CALLS[call].event for call in scan.calls if call in CALLS}
    return [
        name
        for name, event in names.items()
        if event in EVENTS and not EVENTS[event].served and event not in known
    ]
