"""`$.store`: the caller's lasting keys and values."""

from collections.abc import Awaitable
from typing import Any

from modhost._capabilities.context import Capability, Context
from modhost._store import Space
from modhost_abi.values import Value, encode


def _space(context: Context) -> Space:
    caller = context.copy.caller
    return context.copy.household.supervisor.store.space(caller.tenant, caller.mod_id)


def _get(context: Context, e: dict[str, Any]) -> Value | Awaitable[Value | None] | None:
    return _space(context).get(e["key"])


def _set(context: Context, e: dict[str, Any]) -> Awaitable[None]:
    return _space(context).set(e["key"], encode(e["value"]), e.get("ttlMs"))


def _increment(context: Context, e: dict[str, Any]) -> Awaitable[Value]:
    return _space(context).increment(e["key"], e["by"], e.get("ttlMs"))


def _compare_and_set(context: Context, e: dict[str, Any]) -> Awaitable[Value]:
    expected, value = encode(e["expected"]), encode(e["value"])
    return _space(context).compare_and_set(e["key"], expected, value, e.get("ttlMs"))


def _delete(context: Context, e: dict[str, Any]) -> Awaitable[None]:
    return _space(context).delete(e["key"])


async def _keys(context: Context, e: dict[str, Any]) -> Value | None:
    return context.value(await _space(context).keys())


CAPABILITIES: dict[str, Capability] = {
    "store.get": _get,
    "store.set": _set,
    "store.increment": _increment,
    "store.compareAndSet": _compare_and_set,
    "store.delete": _delete,
    "store.keys": _keys,
}
