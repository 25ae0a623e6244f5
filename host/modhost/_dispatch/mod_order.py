"""The order of a session's mods."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from modhost._dispatch.chain import Chain, StandIn
from modhost._dispatch.member import Member, member_of
from modhost._instances.instance import Instance
from modhost._instances.program import ModSpec
from modhost_abi.wire.records import Failure

_Mod = TypeVar("_Mod")
_NO_TOOLS: frozenset[str] = frozenset()


class Hold(Protocol):
    async def release(self, spec: ModSpec) -> None:
        """Return once the mod may make a call outside any dispatch, as from a timer."""


class ModOrder:
    """Each change makes a new `Chain`, so a dispatch sees the mods as they were before it or
    after it, never a gap between the two."""

    __slots__ = (
        "_first",
        "_ids",
        "_members",
        "_paused",
        "_stand_in",
        "_starting",
        "built",
        "hold",
        "outgoing",
        "reserved_tools",
    )

    def __init__(self, ids: Iterator[int], stand_in: StandIn | None = None) -> None:
        self.hold: Hold | None = None  # Set while these may not be the mods that should run.
        # Standing mods that a change is about to remove or replace. They guard until then.
        self.outgoing: Collection[str] = ()
        self._first: Sequence[str] = ()
        self._paused: str | None = None
        self.reserved_tools = _NO_TOOLS  # The agent's, which no mod may register.
        self._ids = ids
        self._stand_in = stand_in
        self._members: dict[str, Member] = {}  # In the order of loading.
        self.built: Chain | None = None  # `chain`, unless that has to be built anew.
        self._starting: dict[Instance, Chain | None] = {}

    @property
    def chain(self) -> Chain:
        if self.built is None:
            self.built = Chain(self._ordered(self._members), self._ids, self._stand_in)
        return self.built

    def chain_for(self, instance: Instance) -> Chain:
        """The mods as this instance sees them. One that is starting sees itself in its place."""
        if instance not in self._starting:
            return self.chain
        if (chain := self._starting[instance]) is None:
            chain = self._starting[instance] = Chain(self.members_with(instance), self._ids)
        return chain

    def members_with(self, newcomer: Instance) -> list[Member]:
        """The chain as it will be once this instance has its place."""
        return self._ordered(self._members | {newcomer.name: member_of(newcomer)}, newcomer)

    def peers(self, spec: ModSpec, members: Iterable[Member]) -> list[Member]:
        """Those that may judge this mod, or hold a name against it. A standing mod must load here
        as it would in a new session, so the outgoing ones do not."""
        gone = self.outgoing if spec.standing else ()
        return [each for each in members if each.name not in gone]

    @property
    def loaded(self) -> Iterable[Member]:
        """In no particular order, and so without the cost of a chain."""
        return self._members.values()

    def named(self, name: str) -> Member | None:
        return self._members.get(name)

    def is_hooked(self, event: str) -> bool:
        """Whether any mod has a hook on it. This needs no chain, which each load would rebuild."""
        return any(member.hooks.on(event) for member in self._members.values())

    def loaded_before(self, name: str) -> list[str]:
        names = list(dict.fromkeys([*self._first, *self._members, name]))
        return names[: names.index(name)]

    def put_first(self, names: Sequence[str]) -> None:
        """Mods of these names count as loaded before all others, in this order."""
        self._first = names
        self.reset()

    def pause(self, why: str | None) -> None:
        """Treat the hooks of all but the host's own mods as failed, or with None no longer."""
        self._paused = why
        self.reset()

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
        if self.built is None and not self._starting:
            return
        for chain in (self.built, *self._starting.values()):
            if chain is not None:
                chain.retire()
        self.built, self._starting = None, dict.fromkeys(self._starting)

    def _ordered(
        self, members: dict[str, Member], newcomer: Instance | None = None
    ) -> list[Member]:
        names = dict.fromkeys([*self._first, *members]) if self._first else members
        loaded = [members[name] for name in names if name in members]
        if why := self._paused:
            loaded = [
                each
                if each.failure or each.instance is newcomer or each.instance.spec.is_the_hosts
                else each._replace(failure=Failure(each.name, "limit", why))
                for each in loaded
            ]
        return in_chain_order(loaded, lambda m: (m.name, m.tier, m.instance.spec.dependencies))


def in_chain_order(
    mods: Sequence[_Mod], facts: Callable[[_Mod], tuple[str, int, Sequence[str]]]
) -> list[_Mod]:
    """By tier, then in the order given, except that a mod precedes its dependencies. `facts` gives
    a mod's name, its tier and the names of those."""
    known = [facts(mod) for mod in mods]
    dependents: dict[str, list[int]] = {}
    for index, (_, _, dependencies) in enumerate(known):
        for name in dependencies:
            dependents.setdefault(name, []).append(index)
    ordered: list[int] = []
    seen: set[int] = set()

    def place(group: Iterable[int]) -> None:
        for index in group:
            if index not in seen:
                seen.add(index)
                place(dependents.get(known[index][0], ()))
                ordered.append(index)

    place(range(len(mods)))
    return [mods[index] for index in sorted(ordered, key=lambda index: known[index][1])]
