"""The commands and tools that mods register. They last as long as the copy that did."""

import re
from typing import Any

from modhost._base.errors import CallError
from modhost._base.records import Registration
from modhost._capabilities.context import Context
from modhost_abi.values import Value, encode

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_DESCRIPTION_CHARACTERS = 16_384
_REGISTRATION_BYTES = 64 << 10


def register_command(context: Context, e: dict[str, Any]) -> Value:
    return encode({"command": _register(context, e, e["name"], "commands")})


def register_tool(context: Context, e: dict[str, Any]) -> Value:
    name = f"mcp__{context.copy.name}__{e['name']}"
    return encode({"tool": _register(context, e, name, "tools")})


def list_commands(context: Context, e: dict[str, Any]) -> Value | None:
    return context.value(
        [
            {"name": name, "description": each.description, "source": "plugin", "plugin": each.mod}
            for copy in context.cause.roster.copies
            if not copy.down
            for name, each in copy.commands.items()
        ]
    )


def list_tools(context: Context, e: dict[str, Any]) -> Value | None:
    return context.value(
        [
            {"name": name, "description": each.description, "mcp": True}
            for copy in context.cause.roster.copies
            if not copy.down
            for name, each in copy.tools.items()
        ]
    )


def _register(context: Context, e: dict[str, Any], name: str, kind: str) -> str:
    copy = context.copy
    own: dict[str, Registration] = getattr(copy, kind)
    most = copy.household.limits.registrations
    if not _NAME.fullmatch(e["name"]):
        raise CallError("a name is 1 to 64 letters, digits, _ and -", "invalid")
    if len(encode(e)) > _REGISTRATION_BYTES:
        raise CallError(f"a registration is at most {_REGISTRATION_BYTES:,} bytes", "limit")
    if name not in own and len(copy.commands) + len(copy.tools) >= most:
        raise CallError(f"past Limits.registrations ({most})", "limit")
    for other in context.cause.roster.copies:
        if other.resident is not copy.resident and name in getattr(other, kind):
            raise CallError(f"{other.name} has already registered {name}")
    details = {field: value for field, value in e.items() if field not in ("name", "description")}
    own[name] = Registration(name, e["description"][:_DESCRIPTION_CHARACTERS], copy.name, details)
    return name
