"""The commands and tools that mods register. They last as long as the instance that did."""

import re
from collections.abc import Set
from sys import getsizeof
from typing import Literal

from modhost._base.errors import CallError
from modhost._base.json_cost import weight
from modhost._base.records import DESCRIPTION_CHARACTERS, Registration
from modhost._base.shares import Allowance
from modhost._capabilities.capability import ApiCall, Context, Fields
from modhost._instances.instance import Instance
from modhost_abi.limits import Limits
from modhost_abi.values import encode
from modhost_abi.wire.large import count_values

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_REGISTRATION_BYTES = 64 << 10
_VALUES_PER_TOOL = 30


def register(
    context: Context, call: ApiCall, e: Fields, name: str, kind: Literal["commands", "tools"]
) -> None:
    instance, most = context.instance, context.limits.registrations
    own: dict[str, Registration] = dict(getattr(instance, kind))
    if not _NAME.fullmatch(e["name"]):
        raise CallError("a name is 1 to 64 letters, digits, _ and -", "invalid")
    check_size(e)
    if name not in own and len(instance.commands) + len(instance.tools) >= most:
        raise CallError(f"past Limits.registrations ({most})", "limit")
    peers = context.mod_order.peers(instance.spec, call.sender.chain.members)
    for other in (others := [each for each in peers if each.name != instance.name]):
        if name in getattr(other.instance, kind):
            raise CallError(f"{other.name} has already registered {name}")
    if kind == "tools" and name in context.mod_order.reserved_tools:
        # A rejection would fail the mod's `session.start`, and so stop every call that it guards.
        context.reporter.say("output", reserved(name), level="warning")
        return
    details = {field: value for field, value in e.items() if field not in ("name", "description")}
    added = Registration(name, e["description"][:DESCRIPTION_CHARACTERS], instance.name, details)
    values = instance.tool_values
    if kind == "tools":
        values += _values_of(added) - (_values_of(own[name]) if name in own else 0)
        check_room(values + sum(each.instance.tool_values for each in others), context.limits)
    context.held.take(size_of(added) - (size_of(own[name]) if name in own else 0))
    setattr(instance, kind, own | {name: added})
    instance.tool_values = values
    if not context.grants.rewrite:  # Such a mod may answer only for what it has registered.
        context.mod_order.update(instance)


def drop_tools(instance: Instance, names: Set[str], held: Allowance) -> None:
    lost = [instance.tools[name] for name in names]
    instance.tools = {name: tool for name, tool in instance.tools.items() if name not in names}
    instance.tool_values -= sum(map(_values_of, lost))
    held.take(-sum(map(size_of, lost)))


def check_room(tool_values: int, limits: Limits) -> None:
    """A framework walks all of a session's tools at once, for each request."""
    if tool_values > (most := 3 * limits.added_values):
        why = (
            f"the session's tools would hold over {most:,} values, three times Limits.added_values"
        )
        raise CallError(why, "limit")


def _values_of(tool: Registration) -> int:
    return _VALUES_PER_TOOL + count_values(encode(tool.details))


def check_size(e: Fields) -> None:
    if len(encode(e)) > _REGISTRATION_BYTES:
        raise CallError(f"a registration is at most {_REGISTRATION_BYTES:,} bytes", "limit")


def reserved(name: str) -> str:
    return f"{name} is not registered, since the agent has a tool of that name; rename it"


def copy_of(registration: Registration) -> Registration:
    """For another session, since the embedder may change what it is handed."""
    details = encode(registration.details).copy()
    return Registration(registration.name, registration.description, registration.mod, details)


def size_of(registration: Registration) -> int:
    return getsizeof(registration.description) + weight(encode(registration.details))
