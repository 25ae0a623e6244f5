"""`$.store`: the values that last, for each tenant and mod."""

from collections.abc import Awaitable

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost_abi.values import Value, encode


def _get(context: Context, call: ApiCall, e: Fields) -> Value | Awaitable[Value | None] | None:
    return context.store.get(e["key"])


def _set(context: Context, call: ApiCall, e: Fields) -> Awaitable[None]:
    return context.store.set(e["key"], encode(e["value"]), e.get("ttlMs"))


def _increment(context: Context, call: ApiCall, e: Fields) -> Awaitable[Value]:
    return context.store.increment(e["key"], e["by"], e.get("ttlMs"))


def _compare_and_set(context: Context, call: ApiCall, e: Fields) -> Awaitable[Value]:
    expected, value = encode(e["expected"]), encode(e["value"])
    return context.store.compare_and_set(e["key"], expected, value, e.get("ttlMs"))


def _delete(context: Context, call: ApiCall, e: Fields) -> Awaitable[None]:
    return context.store.delete(e["key"])


async def _keys(context: Context, call: ApiCall, e: Fields) -> Value | None:
    return context.value(await context.store.keys())


CAPABILITIES = {
    "get": Capability(_get, sealed=True, queues=True),
    "set": Capability(_set, sealed=True, queues=True),
    "increment": Capability(_increment, sealed=True, queues=True),
    "compareAndSet": Capability(_compare_and_set, sealed=True, queues=True),
    "delete": Capability(_delete, sealed=True, queues=True),
    "keys": Capability(_keys, sealed=True, queues=True),
}
