"""The commands and tools that mods register. They last as long as the instance that did."""

import re
from typing import Literal

from modhost._base.errors import CallError
from modhost._base.records import DESCRIPTION_CHARACTERS, Registration
from modhost._capabilities.capability import ApiCall, Context, Fields
from modhost_abi.values import encode

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_REGISTRATION_BYTES = 64 << 10
_OBJECT_BYTES_PER_JSON_BYTE = 8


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
    for other in context.mod_order.peers(instance.spec, call.sender.chain.members):
        if other.name != instance.name and name in getattr(other.instance, kind):
            raise CallError(f"{other.name} has already registered {name}")
    if kind == "tools" and name in context.mod_order.reserved_tools:
        # A rejection would fail the mod's `session.start`, and so stop every call that it guards.
        context.reporter.say("output", reserved(name), level="warning")
        return
    details = {field: value for field, value in e.items() if field not in ("name", "description")}
    added = Registration(name, e["description"][:DESCRIPTION_CHARACTERS], instance.name, details)
    context.held.take(size_of(added) - (size_of(own[name]) if name in own else 0))
    setattr(instance, kind, own | {name: added})
    if not context.grants.rewrite:  # Such a mod may answer only for what it has registered.
        context.mod_order.update(instance)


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
    details = len(encode(registration.details))
    return len(registration.description) + _OBJECT_BYTES_PER_JSON_BYTE * details
