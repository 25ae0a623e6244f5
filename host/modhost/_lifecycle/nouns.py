"""Builds `$` by `engine.create`: the nouns that mods add, and those that they withhold."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from modhost._base.errors import LoadError
from modhost._base.records import Trace
from modhost._base.text import printable
from modhost._dispatch.dispatcher import Dispatcher
from modhost._dispatch.host_dispatch import Rejected, constant
from modhost._dispatch.member import Member, member_of
from modhost._instances.instance import Instance
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS, NOUNS
from modhost_abi.events.fields import same
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.records import USER, Failure

_Table = dict[str, dict[str, Any]]
_CREATE = EVENTS["engine.create"]
_NAME = re.compile(r"[A-Za-z_$][\w$-]{0,63}", re.ASCII)


async def create_engine(
    members: Sequence[Member],
    newcomer: Instance,
    dispatcher: Dispatcher,
    provided: Collection[str],
    taken: Collection[str],
    limits: Limits,
) -> None:
    """Run each mod's step, innermost first. One at a time, the host knows who added what.
    `provided` are the embedder's methods, and `taken` all its names."""
    if not any(member.instance.has_hook_on(_CREATE.name) for member in members):
        return
    table = _table_of(provided, {noun: dict(methods) for noun, methods in _standard().items()})
    # A method is an event too, so under one of these nouns it could pass for the host's own.
    reserved = {*NOUNS, *(name.partition(".")[0] for name in taken)}
    e = encode({"plugins": [member.name for member in members]})
    owners: dict[str, Instance] = {}
    for member in reversed(members):
        each = member.instance
        # A step adds the same each time, but what a managed mod withholds depends on the table.
        if (
            each.has_hook_on(_CREATE.name)
            and each.death is None
            and (each is newcomer or each.spec.managed)
        ):
            rivals = {n for n, owner in owners.items() if owner.spec.managed != each.spec.managed}
            why = await _take_step(each, dispatcher, e, table, reserved, rivals, limits)
            # Skipping it would hand out whatever it was meant to withhold.
            if why and each is newcomer and each.spec.managed and each.spec.refuses:
                why = printable(each.reporter.hide(why))
                raise LoadError(f"{each.name}: its engine.create failed: {why}")
        for noun, methods in _table_of(each.methods, {}).items():
            owner = owners.setdefault(noun, each)
            if owner is not each and not _yields(owner, each, newcomer):
                if _yields(each, owner, newcomer):
                    continue
                raise LoadError(f"{newcomer.name}: both {owner.name} and {each.name} add $.{noun}")
            owners[noun], table[noun] = each, methods
        for noun in each.withheld:
            table.pop(noun, None)


def _yields(instance: Instance, rival: Instance, newcomer: Instance) -> bool:
    """A user mod that is there already loses its noun to a managed one. A new one does not load."""
    return instance.spec.tier == USER and instance is not newcomer and rival.spec.managed


def _table_of(names: Collection[str], table: _Table) -> _Table:
    for name in names:
        noun, _, method = name.partition(".")
        table.setdefault(noun, {})[method] = True
    return table


async def _take_step(
    instance: Instance,
    dispatcher: Dispatcher,
    e: Value,
    table: _Table,
    reserved: set[str],
    rivals: set[str],
    limits: Limits,
) -> str:
    """Note what one mod adds and withholds. Returns why its hooks failed, if they did."""
    trace, alone = Trace(), [member_of(instance)]
    try:
        answer = await dispatcher.raise_among(alone, _CREATE, e, constant(table), trace)
        why = "".join(link.reason for link in trace.links)
    except Rejected as rejected:
        why = str(rejected) or "it was rejected"
    if not any(hook.pattern == _CREATE.name for hook in instance.hooks):
        return ""  # A glob hook hears it too, but only watches.
    if why:
        return why
    try:
        methods = _added(table, answer.data, reserved, rivals, limits.registrations)
        withheld = frozenset(noun for noun in table if noun not in answer.data)
        if withheld and not instance.spec.managed:
            raise InvalidShape(f"no $.{min(withheld)}; only prepend and append mods may withhold")
    except InvalidShape as invalid:
        failure = Failure(instance.name, "misreturn", str(invalid))
        instance.reporter.report(_CREATE.name, failure, refused=False)
        return str(failure)
    instance.methods, instance.withheld = methods, withheld
    return ""


def _added(
    table: _Table, answer: dict[str, Any], reserved: set[str], rivals: set[str], most: int
) -> dict[str, int]:
    methods: dict[str, int] = {}
    for noun, given in answer.items():
        if noun in table and same(given, table[noun]):
            continue
        if noun in reserved or (noun in table and noun not in rivals):
            why = f"its own $.{noun}, which is taken; a noun can be added, not replaced"
            raise InvalidShape(why)
        if not isinstance(given, dict) or not all(map(_NAME.fullmatch, (noun, *given))):
            why = f"a noun {noun!r:.70} that is not an object of plainly named functions"
            raise InvalidShape(why)
        methods |= {f"{noun}.{name}": handle for name, handle in given.items()}
    if len(methods) > most or any(type(handle) is not int for handle in methods.values()):
        why = f"methods that are not its own, or more than Limits.registrations ({most})"
        raise InvalidShape(why)
    return methods


@cache
def _standard() -> _Table:
    return _table_of(CALLS, {})
