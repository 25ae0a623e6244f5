"""Who hears one event."""

from typing import NamedTuple, Protocol

from modhost._instances.instance import Instance
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Stop
from modhost_abi.events.index import Prefilter
from modhost_abi.values import Value
from modhost_abi.wire.records import Ancestry

HookId = tuple[int, int]  # An environment's number, and the index of one of its hooks.


class Head(Protocol):
    """A first stop that can be sent the event before its dispatch exists."""

    def send_ahead(self, e: Value, ancestry: Ancestry, traced: int) -> bool: ...


class Route(NamedTuple):
    stops: list[Stop]  # Outermost first.
    matchers: Prefilter
    traced: int
    hooks: dict[int, int]  # Of each environment, with one bit for each hook.
    instances: dict[int, Instance]  # By number.
    process: Process | None  # That of its sandboxed mods.
    head: Head | None = None
