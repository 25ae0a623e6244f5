"""`$.settings`: the embedder's settings. Without a provider there are none."""

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.cosmetic import tell
from modhost._capabilities.table import value_in
from modhost_abi.values import Value


def _setting(context: Context, e: Fields, answer: Fields) -> Value | None:
    if "key" in e and isinstance(answer["value"], dict):
        return context.value(answer["value"].get(str(e["key"])))
    return value_in(context, e, answer)


def _none(context: Context, call: ApiCall, e: Fields) -> Value | None:
    tell(context, call, e)
    return context.value({})


CAPABILITIES = {"read": Capability(_none, resolve=_setting)}
