"""Builds `$` by `engine.create`: the nouns that mods add, and those that they withhold."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from modhost._dispatch.flight import Emit, Rejected
from modhost._dispatch.raising import Cause, raise_event
from modhost._dispatch.roster import Roster
from modhost._errors import LoadError
from modhost_abi.calls import CALLS
from modhost_abi.catalogue import EVENTS
from modhost_abi.chain.records import APPEND, PREPEND, Failure
from modhost_abi.patterns import selects
from modhost_abi.values import Misfit, Value, encode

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
    added_by: dict[str, Copy] = {}
    for copy in reversed(copies):
        managed = copy.seat.tier in (PREPEND, APPEND)
        # A step adds the same each time, but what a managed mod withholds depends on the table.
        if hears_creation(copy) and copy.death is None and (copy is newcomer or managed):
            if (answer := await _step(copy, e, table)) is not None and builds(copy):
                _apply(copy, table, answer, managed)
        for name in copy.methods:
            noun, _, method = name.partition(".")
            if added_by.setdefault(noun, copy) is not copy:
                raise LoadError(
                    f"{newcomer.name}: both {added_by[noun].name} and {copy.name} add $.{noun}"
                )
            table.setdefault(noun, {})[method] = True
        for noun in copy.withheld:
            table.pop(noun, None)


async def _step(copy: "Copy", e: Value, table: _Table) -> Any:
    async def bottom(e: Value, emit: Emit | None) -> Value:
        return encode(table)

    household = copy.household
    roster = Roster([copy], household.supervisor.ids)
    try:
        answer = await raise_event(household, EVENTS["engine.create"], e, bottom, Cause(roster))
    except Rejected:
        return None
    finally:
        roster.retire()
    return answer.data


def _apply(copy: "Copy", table: _Table, answer: Any, managed: bool) -> None:
    try:
        methods = dict(_added(table, answer, copy.household.limits.registrations))
        withheld = {noun for noun in table if noun not in answer}
        if withheld and not managed:
            raise Misfit(f"no $.{min(withheld)}; only prepend and append mods may withhold")
    except Misfit as misfit:
        copy.report("engine.create", Failure(copy.name, "misreturn", str(misfit)), refused=False)
    else:
        copy.methods, copy.withheld = methods, withheld


def _added(table: _Table, answer: dict[str, Any], most: int) -> list[tuple[str, int]]:
    added = []
    for noun, methods in answer.items():
        if noun in table or noun in _standard():
            if methods != table.get(noun) or any(each is not True for each in methods.values()):
                raise Misfit(f"a changed $.{noun}; a noun can be added or withheld, not replaced")
        elif not isinstance(methods, dict) or not all(map(_NAME.fullmatch, (noun, *methods))):
            raise Misfit(f"a noun {noun!r:.70} that is not an object of plainly named functions")
        else:
            added += [(f"{noun}.{name}", handle) for name, handle in methods.items()]
    if len(added) > most or any(type(handle) is not int for _, handle in added):
        raise Misfit(f"methods that are not its own, or more than Limits.registrations ({most})")
    return added


@cache
def _standard() -> _Table:
    table: _Table = {}
    for name in CALLS:
        noun, _, method = name.partition(".")
        table.setdefault(noun, {})[method] = True
    return table
