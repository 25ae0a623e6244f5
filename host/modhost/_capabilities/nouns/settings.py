"""`$.settings`: the embedder's settings."""

from modhost._capabilities.capability import Capability, Context, Fields
from modhost._capabilities.table import value_in
from modhost_abi.values import Value


def _setting(context: Context, e: Fields, answer: Fields) -> Value | None:
    if "key" in e and isinstance(answer["value"], dict):
        return context.value(answer["value"].get(str(e["key"])))
    return value_in(context, e, answer)


CAPABILITIES = {"read": Capability(resolve=_setting)}
