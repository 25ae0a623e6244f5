"""Makes a copy of a mod, ready to serve: scan, judge, register, build `$`, start."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from modhost._base.errors import LoadError
from modhost._base.records import Trace
from modhost._base.text import printable
from modhost._dispatch.defaults import completed
from modhost._dispatch.flight import Emit, Rejected
from modhost._dispatch.raising import raise_among
from modhost._dispatch.roster import Roster
from modhost._mods import admission, judging, nouns
from modhost._mods.copy import Copy
from modhost._mods.native import may_read_trace
from modhost._mods.program import Program
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value, encode
from modhost_abi.wire.kinds import LOAD, SCAN
from modhost_abi.wire.records import USER, Ancestry, Failure, Permissions, Rejection
from modhost_abi.wire.scan import Prepared, Problem, Scan, ScannedHook

if TYPE_CHECKING:
    from modhost._mods.resident import Resident

_MOST_FAULTS = 10
_FAULT_CHARACTERS = 5000


async def registered_copy(resident: "Resident", program: Program, *, admit: bool) -> Copy:
    """A copy whose `register` has run. `admit` is false for code that was admitted before."""
    copy = await scanned_copy(resident, program)
    try:
        if admit:
            _check_scan(copy)
            await admission.admit(copy)
        copy.permissions = _seat(copy)
        if not program.emptied:
            await _register(copy)
    except BaseException:
        copy.close()
        raise
    return copy


async def scanned_copy(resident: "Resident", program: Program) -> Copy:
    """An open copy in which none of the mod's code has run. Its scan may hold problems."""
    household, package = resident.household, program.package
    tenant, cache = household.tenant, household.supervisor.prepared
    if program.register is not None:
        program.prepared = Prepared(Scan(reads_trace=may_read_trace(program.register)))
    program.prepared = program.prepared or cache.get(tenant.name, package.digest)
    if program.prepared is None and package.source.language != "python":
        async with tenant.compiling:
            program.prepared = await household.supervisor.compiler.prepare(package.source)
    copy = Copy(resident, program)
    copy.open()
    try:
        program.prepared = program.prepared or await _scan_in_guest(copy)
    except BaseException:
        copy.close()
        raise
    if program.register is None:
        cache.put(tenant.name, package.digest, program.prepared)
    return copy


async def start(copy: Copy, others: list[Copy]) -> Failure | None:
    """Build `$` and raise `session.start` for this copy alone, which nobody else can see yet.
    `others` is the chain that it will be part of. Returns the failure of a guard's hook."""
    household = copy.household
    await nouns.create_engine(others, copy)
    copy.roster = Roster(others, household.supervisor.ids)
    try:
        check_names(copy, copy.roster)
        failure = await _start_session(copy) if household.starts_mods else None
    finally:
        copy.roster.retire()
        copy.roster = None
    household.drawings.outdate(copy.name)
    return failure


def refuse(copy: Copy, faults: Iterable[object]) -> None:
    if listed := list(faults):
        texts = (str(fault)[:_FAULT_CHARACTERS] for fault in listed[:_MOST_FAULTS])
        more = [f"and {len(listed) - _MOST_FAULTS} more"] * (len(listed) > _MOST_FAULTS)
        why = "\n  ".join([printable(copy.hide(text)) for text in texts] + more)
        raise LoadError(f"{copy.name}: hooks module did not load: {why}")


async def _scan_in_guest(copy: Copy) -> Prepared:
    program, limits = copy.program, copy.household.limits
    entry = program.package.source.entry
    outcome = await copy.invoke(SCAN, program.payload(limits), Ancestry())
    if isinstance(outcome, Rejection):
        why = f"it could not be scanned: {outcome.failure}"
        return Prepared(Scan(problems=[Problem(entry, 0, why)]))
    return Prepared(msgspec.json.decode(outcome, type=Scan), entry).within(limits)


def _check_scan(copy: Copy) -> None:
    resident, scan = copy.resident, copy.program.scan
    if scan.errors:
        refuse(copy, [*scan.errors, *copy.program.package.left_out.values()])
    refuse(copy, judging.unknown_events(scan, copy.household.known_names()))
    refuse(copy, judging.forbidden_skips(scan, resident.tier))
    _check_grants(copy, judging.perhaps_own(scan))


def _check_grants(copy: Copy, own: Iterable[str]) -> None:
    resident = copy.resident
    if not resident.grants.allow_ungranted:
        missing = judging.missing_grants(
            copy.program.scan, resident.grants, resident.tier, set(own)
        )
        refuse(copy, (f"it {what}, which needs {grant}" for what, grant in missing))


def _seat(copy: Copy) -> Permissions:
    resident, program = copy.resident, copy.program
    guard = program.unscanned or judging.is_guard(program.package, program.scan, resident.tier)
    return Permissions(
        copy.number,
        copy.name,
        resident.tier,
        refuses=guard and resident.strict,
        strict=resident.strict,
        rewrites=resident.grants.rewrite,
        loosens=resident.tier != USER or resident.grants.loosen,
        reads_trace=program.scan.reads_trace,
    )


async def _register(copy: Copy) -> None:
    program = copy.program
    outcome = await copy.invoke(LOAD, program.payload(copy.household.limits), Ancestry())
    if isinstance(outcome, Rejection):
        # A Python import of a file that was left out fails only now.
        refuse(copy, [outcome.failure or outcome.message, *program.package.left_out.values()])
    refuse(copy, registration_faults(copy))
    if program.unscanned:
        scan = Scan([ScannedHook(hook.pattern, copy.name) for hook in copy.hooks])
        refuse(copy, judging.unknown_events(scan, copy.household.known_names()))


def registration_faults(copy: Copy) -> list[str]:
    scanned = None if copy.program.unscanned else set(copy.program.scan.events)
    return list(judging.registration_faults(copy.hooks, scanned, copy.resident.tier))


def check_names(copy: Copy, roster: Roster) -> None:
    if not copy.resident.is_new(copy.program):
        return  # A fresh copy of the same code is not judged again.
    _check_grants(copy, copy.methods)
    known = {*EVENTS, *copy.household.known_names(), *roster.added}
    refuse(
        copy,
        (
            f'"{hook.pattern:.80}" is not an event: nobody declares or provides it'
            for hook in copy.hooks
            if hook.pattern not in known and not any(selects(hook.pattern, name) for name in known)
        ),
    )


async def _start_session(copy: Copy) -> Failure | None:
    household, event, trace = copy.household, EVENTS["session.start"], Trace()

    async def core(e: Value, emit: Emit | None) -> Value:
        return encode({"cwd": household.cwd})

    e = encode(completed(household, event.name, {}))
    try:
        await raise_among(household, [copy], event, e, core, trace)
    except Rejected as rejected:
        why = str(rejected)
    else:
        failed = [link for link in trace.links if link.reason and link.outcome != "caught"]
        why = failed[0].reason if failed else ""
    if not (why and copy.permissions.refuses):
        return None
    return Failure(copy.name, "start", f"its session.start failed: {why}")
