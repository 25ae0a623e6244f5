"""The order of a session's mods."""

from collections.abc import Iterable, Iterator

from modhost._dispatch.chain import Chain, StandIn
from modhost._dispatch.member import Member, member_of
from modhost._instances.instance import Instance


class Lineup:
    """Each change makes a new `Chain`, so a dispatch sees the mods as they were before it or
    after it, never a gap between the two."""

    __slots__ = ("_chain", "_ids", "_members", "_stand_in", "_starting")

    def __init__(self, ids: Iterator[int], stand_in: StandIn | None = None) -> None:
        self._ids = ids
        self._stand_in = stand_in
        self._members: dict[str, Member] = {}  # In the order of loading.
        self._chain: Chain | None = None
        self._starting: dict[Instance, Chain | None] = {}

    @property
    def chain(self) -> Chain:
        if self._chain is None:
            self._chain = Chain(_in_chain_order(self._members.values()), self._ids, self._stand_in)
        return self._chain

    def chain_for(self, instance: Instance) -> Chain:
        """The mods as this instance sees them. One that is starting sees itself in its place."""
        if instance not in self._starting:
            return self.chain
        if (chain := self._starting[instance]) is None:
            chain = self._starting[instance] = Chain(self.members_with(instance), self._ids)
        return chain

    def members_with(self, newcomer: Instance) -> list[Member]:
        """The chain as it will be once this instance has its place."""
        return _in_chain_order((self._members | {newcomer.name: member_of(newcomer)}).values())

    def loaded_before(self, name: str) -> list[str]:
        names = list(self._members)
        return names[: names.index(name)] if name in self._members else names

    def put(self, member: Member) -> None:
        """A mod that is there already keeps its place."""
        self._members[member.name] = member
        self.reset()

    def update(self, instance: Instance) -> None:
        """Take in the hooks, tools and commands that an instance has added."""
        member = self._members.get(instance.name)
        if member is not None and member.instance is instance and member.failure is None:
            self._members[instance.name] = member_of(instance)
        self.reset()

    def remove(self, name: str) -> None:
        del self._members[name]
        self.reset()

    def begin_start(self, instance: Instance) -> None:
        self._starting[instance] = None

    def end_start(self, instance: Instance) -> None:
        if (chain := self._starting.pop(instance)) is not None:
            chain.retire()

    def reset(self) -> None:
        """Have the next dispatch work out its route anew."""
        for chain in (self._chain, *self._starting.values()):
            if chain is not None:
                chain.retire()
        self._chain, self._starting = None, dict.fromkeys(self._starting)


def _in_chain_order(members: Iterable[Member]) -> list[Member]:
    """By tier, then in the order of loading, except that a mod precedes its dependencies."""
    dependents: dict[str, list[Member]] = {}
    for member in members:
        for name in member.instance.spec.program.package.dependencies:
            dependents.setdefault(name, []).append(member)
    ordered: list[Member] = []
    seen: set[str] = set()

    def place(group: Iterable[Member]) -> None:
        for member in group:
            if member.name not in seen:
                seen.add(member.name)
                place(dependents.get(member.name, ()))
                ordered.append(member)

    place(members)
    return sorted(ordered, key=lambda member: member.tier)
