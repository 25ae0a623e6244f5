"""Who hears one event."""

from typing import NamedTuple

from modhost._dispatch.index import MatcherIndex
from modhost._instances.instance import Instance
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Stop

HookId = tuple[int, int]  # An environment's number, and the index of one of its hooks.


class Route(NamedTuple):
    stops: list[Stop]  # Outermost first.
    matchers: MatcherIndex
    traced: int
    hooks: frozenset[HookId]
    instances: dict[int, Instance]  # By number.
    process: Process | None  # That of its sandboxed mods.
