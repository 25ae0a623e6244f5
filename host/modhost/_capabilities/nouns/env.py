"""`$.env`: the session's own variables, never those of the process."""

from sys import getsizeof

from modhost._base.errors import CallError
from modhost._base.grants import remedy
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost_abi.values import Value, encode

_VARIABLE_BYTES = 64  # What a variable costs besides its name and its value.


def _get(context: Context, call: ApiCall, e: Fields) -> Value | None:
    return context.value(context.env.get(_granted(context, e["name"])))


def _set(context: Context, call: ApiCall, e: Fields) -> Value:
    variables, name, value = context.env, _granted(context, e["name"]), e.get("value")
    growth = _size(name, value) - _size(name, variables.get(name))
    most = context.limits.env_bytes
    if value is not None and growth + sum(map(_size, variables, variables.values())) > most:
        raise CallError(f"past Limits.env_bytes ({most:,})", "limit")
    # The embedder's own variables were never taken from the allowance.
    more = _weight(name, value) - _weight(name, variables.get(name))
    context.env_held.take(max(more, -context.env_held.used))
    if value is None:
        variables.pop(name, None)
    else:
        variables[name] = value
    return encode({})


def _size(name: str, value: str | None) -> int:
    return 0 if value is None else _VARIABLE_BYTES + len(name) + len(value)


def _weight(name: str, value: str | None) -> int:
    return 0 if value is None else _VARIABLE_BYTES + getsizeof(name) + getsizeof(value)


def _granted(context: Context, name: str) -> str:
    if not context.grants.allows_env(name):
        grant = remedy("env.get", scope=name[:100])
        raise CallError(f"that name is not granted; it needs {grant}", "ungranted")
    return name


def _scanned(context: Context, call: ApiCall, e: Fields) -> Fields:
    if (scan := context.scan) is not None:
        if e["name"] not in (scan.env_reads if call.name == "env.get" else scan.env_writes):
            raise CallError(f"$.{call.name} takes a literal name as its first argument")
    return e


CAPABILITIES = {
    "get": Capability(_get, sealed=True, complete=_scanned),
    "set": Capability(_set, sealed=True, complete=_scanned),
}
