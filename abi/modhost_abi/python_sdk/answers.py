"""The messages by which a hook passes an event down and a result up."""

from typing import Any

from modhost_abi.python_sdk import wire
from modhost_abi.python_sdk.channel import Channel
from modhost_abi.python_sdk.frozen import Text, decode
from modhost_abi.python_sdk.port import Plan

_MISSING = object()
_ARGUMENT = "the argument of next()"


class Tail:
    """Stands in for the result of a `next` call whose result the hook only returns."""

    __slots__ = ("e",)

    def __init__(self, e: object) -> None:
        self.e = e

    def __await__(self) -> Any:
        return self
        yield


def encode_rewrite(channel: Channel, plan: Plan, text: str, old: Any, e: Any) -> str:
    """Encode a changed event, given the old one and its text. If it keeps every key, only the
    changes are encoded, and put after the old text: a repeated key keeps its first place and
    takes its last value."""
    # Otherwise a dict with every key of `old` need not mean the whole event.
    is_whole = plan.patches or plan.fields is None
    if not is_whole or len(text) <= len("{}") or type(e) is not dict or [*e][: len(old)] != [*old]:
        return channel.encode(e, _ARGUMENT)
    changes = {key: item for key, item in e.items() if old.get(key, _MISSING) is not item}
    if not changes:
        return text
    patch = channel.encode(changes, _ARGUMENT)
    if wire.size_of(text) + wire.size_of(patch) > channel.message_bytes:
        return channel.encode({**decode(text), **e} if plan.patches else e, _ARGUMENT)
    return f"{text[:-1]},{patch[1:]}"


def answer(
    channel: Channel, run: int, plan: Plan, text: str, e: Any, result: Any, below: Text | None
) -> str:
    """The message that ends a run with `result`. `text` and `e` are its event, and `below` is
    the text that its latest `next` gave."""
    if result is None:
        return f'["return",{run}]'
    if type(result) is Tail:
        if result.e is e:
            return f'["tail",{run}]'
        return f'["tail",{run},{encode_rewrite(channel, plan, text, e, result.e)}]'
    encoded = channel.encode(result, "the hook's result")
    # Equal text proves that nothing was edited in place. The host need not check it again.
    return f'["relay",{run}]' if encoded == below else f'["return",{run},{encoded}]'
