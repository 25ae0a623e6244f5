"""Builds `$` by `engine.create`: the nouns that mods add, and those that they withhold."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from modhost._base.errors import LoadError
from modhost._base.records import Trace
from modhost._base.text import printable
from modhost._dispatch.flight import Emit, Rejected
from modhost._dispatch.raising import raise_among
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS, NOUNS
from modhost_abi.events.fields import same
from modhost_abi.events.patterns import selects
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.records import APPEND, PREPEND, USER, Failure

if TYPE_CHECKING:
    from modhost._mods.copy import Copy

_Table = dict[str, dict[str, Any]]
_NAME = re.compile(r"[A-Za-z_$][\w$-]{0,63}", re.ASCII)


def hears_creation(copy: "Copy") -> bool:
    return any(selects(hook.pattern, "engine.create") for hook in copy.hooks)


def builds(copy: "Copy") -> bool:
    """A glob hook hears `engine.create` too, but only watches."""
    return any(hook.pattern == "engine.create" for hook in copy.hooks)


async def create_engine(copies: list["Copy"], newcomer: "Copy") -> None:
    """Run each mod's step, innermost first. One at a time, the host knows who added what."""
    household = newcomer.household
    if not any(hears_creation(copy) for copy in copies):
        return
    table = {noun: dict(methods) for noun, methods in _standard().items()}
    for name in household.provided_names():
        noun, _, method = name.partition(".")
        table.setdefault(noun, {})[method] = True
    e = encode({"plugins": [copy.name for copy in copies]})
    owners: dict[str, Copy] = {}
    for copy in reversed(copies):
        # A step adds the same each time, but what a managed mod withholds depends on the table.
        if hears_creation(copy) and copy.death is None and (copy is newcomer or _manages(copy)):
            await _take_step(copy, e, table, owners, first=copy is newcomer)
        for noun, methods in _nouns_of(copy).items():
            owner = owners.setdefault(noun, copy)
            if owner is not copy and not _yields(owner, copy, newcomer):
                if _yields(copy, owner, newcomer):
                    continue
                raise LoadError(f"{newcomer.name}: both {owner.name} and {copy.name} add $.{noun}")
            owners[noun], table[noun] = copy, methods
        for noun in copy.withheld:
            table.pop(noun, None)


def _manages(copy: "Copy") -> bool:
    return copy.permissions.tier in (PREPEND, APPEND)


def _yields(copy: "Copy", rival: "Copy", newcomer: "Copy") -> bool:
    """A user mod that is there already loses its noun to a managed one. A new one does not load."""
    return copy.permissions.tier == USER and copy is not newcomer and _manages(rival)


def _nouns_of(copy: "Copy") -> _Table:
    nouns: _Table = {}
    for name in copy.methods:
        noun, _, method = name.partition(".")
        nouns.setdefault(noun, {})[method] = True
    return nouns


async def _take_step(
    copy: "Copy", e: Value, table: _Table, owners: dict[str, "Copy"], *, first: bool
) -> None:
    answer, why = await _answer(copy, e, table)
    if not builds(copy):
        return
    if not why:
        rivals = {noun for noun, owner in owners.items() if _manages(owner) != _manages(copy)}
        try:
            _apply(copy, table, answer, rivals)
        except InvalidShape as invalid:
            failure = Failure(copy.name, "misreturn", str(invalid))
            copy.report("engine.create", failure, refused=False)
            why = str(failure)
    # Skipping it would hand out whatever it was meant to withhold.
    if why and first and _manages(copy) and copy.permissions.refuses:
        raise LoadError(f"{copy.name}: its engine.create failed: {printable(copy.hide(why))}")


async def _answer(copy: "Copy", e: Value, table: _Table) -> tuple[Any, str]:
    """The table that one mod's hooks give, or why they failed."""

    async def bottom(e: Value, emit: Emit | None) -> Value:
        return encode(table)

    event, trace = EVENTS["engine.create"], Trace()
    try:
        answer = await raise_among(copy.household, [copy], event, e, bottom, trace)
    except Rejected as rejected:
        return None, str(rejected) or "it was rejected"
    return answer.data, "".join(link.reason for link in trace.links)


def _apply(copy: "Copy", table: _Table, answer: dict[str, Any], rivals: set[str]) -> None:
    household = copy.household
    methods: dict[str, int] = {}
    most = household.limits.registrations
    # A method is an event too, so under one of these nouns it could pass for the host's own.
    reserved = {*NOUNS, *(name.partition(".")[0] for name in household.known_names())}
    for noun, given in answer.items():
        if noun in table and same(given, table[noun]):
            continue
        if noun in reserved or (noun in table and noun not in rivals):
            raise InvalidShape(
                f"its own $.{noun}, which is taken; a noun can be added, not replaced"
            )
        if not isinstance(given, dict) or not all(map(_NAME.fullmatch, (noun, *given))):
            raise InvalidShape(
                f"a noun {noun!r:.70} that is not an object of plainly named functions"
            )
        methods |= {f"{noun}.{name}": handle for name, handle in given.items()}
    if len(methods) > most or any(type(handle) is not int for handle in methods.values()):
        raise InvalidShape(
            f"methods that are not its own, or more than Limits.registrations ({most})"
        )
    withheld = {noun for noun in table if noun not in answer}
    if withheld and not _manages(copy):
        raise InvalidShape(f"no $.{min(withheld)}; only prepend and append mods may withhold")
    copy.methods, copy.withheld = methods, withheld


@cache
def _standard() -> _Table:
    table: _Table = {}
    for name in CALLS:
        noun, _, method = name.partition(".")
        table.setdefault(noun, {})[method] = True
    return table
