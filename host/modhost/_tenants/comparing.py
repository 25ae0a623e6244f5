"""Works out what passed through a shadow's place in a dispatch, and whether it would differ."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from modhost._instances.instance import Instance
from modhost._tenants.setups import Shadow
from modhost_abi.events.event import Event
from modhost_abi.events.fields import same
from modhost_abi.values import Value
from modhost_abi.wire.records import UNCHANGED, Entry

_DECODED_BYTES = 16 << 10


class Heard(NamedTuple):
    """A dispatch that has ended. Only the entries of links that changed something have values."""

    event: Event
    dispatch: int  # Its number, or 0 if no hook matched.
    e: Value
    log: Sequence[Entry]
    core_e: Value | None  # None if core did not run.
    core_result: Value | None  # None also if it raised.
    hearers: Collection[Instance]

    @property
    def may_skip(self) -> bool:
        """Whether a policy mod among them can send an event past a tier."""
        programs = (each.spec.program for each in self.hearers if each.spec.managed)
        return any(program.unscanned or program.scan.next_to for program in programs)

    @property
    def size(self) -> int:
        size = len(self.e) + len(self.core_e or b"") + len(self.core_result or b"")
        for entry in self.log:
            size += len(entry.received) + len(entry.returned)
        return size


class Conduct(NamedTuple):
    """What one version did."""

    action: str
    sent: Value | None = None  # To `next`.
    returned: Value | None = None


class Replay(NamedTuple):
    e: Value  # As it reached the shadow's place, after any redactor above that.
    beneath: Value | None  # What `next` gave there, if it was called and gave something.
    active: Conduct


def replay_for(shadow: Shadow, heard: Heard) -> Replay | None:
    """None if the event did not reach the shadow's place, or it cannot be told in what form."""
    log, tier = sorted(heard.log, key=lambda entry: entry.index), shadow.spec.tier
    active = None if shadow.active is None else shadow.active.name
    if len({entry.mod for entry in log}) < len(log):
        return None  # Some hook called `next` more than once.
    above = [x for x in log if x.mod != active and (x.mod in shadow.above or x.tier < tier)]
    own = next((entry for entry in log if entry.mod == active), None)
    below = [entry for entry in log if entry is not own and entry not in above]
    if not (own or below or heard.core_e):
        return None
    # A mod that was skipped has the action "missed", and the policy's name as its reason.
    reached = [x for x in log if x.tier == tier and not (x.action == "missed" and x.reason)]
    if heard.may_skip and not reached:
        return None
    changer = next((entry for entry in below if entry.action not in UNCHANGED), None)
    sent = _value(changer.received if changer else heard.core_e)
    beneath = _value(changer.returned if changer else heard.core_result)
    changed = own is not None and own.action not in UNCHANGED
    e = _value(own.received) if own and changed else sent
    if e is None and all(entry.action in UNCHANGED for entry in above):
        e = _value(heard.e)
    if e is None:
        return None
    if own is None or not changed:
        return Replay(e, beneath, Conduct("passed"))
    return Replay(e, beneath, Conduct(own.action, sent, _value(own.returned)))


def difference(active: Conduct, shadow: Conduct) -> str | None:
    """In words that hold nothing of the event. Two refusals agree, whatever their reasons."""
    if active.action != shadow.action:
        return f"the shadow {shadow.action}, and the active version {active.action}"
    if active.action in ("passed", "refused"):
        return None
    for part, one, other in zip(("event", "result"), active[1:], shadow[1:], strict=True):
        if isinstance(one, Value) and isinstance(other, Value):
            if one != other and not _same_but_for_spelling(one, other):
                return f"both versions {active.action}, and the {part} differs"
    return None


def _same_but_for_spelling(one: Value, other: Value) -> bool:
    """Decoding and comparing large values would hold up the loop."""
    return max(len(one), len(other)) <= _DECODED_BYTES and same(one.data, other.data)


def _value(text: bytes | None) -> Value | None:
    """A trace leaves out a rejection, and a value that is very large. This is a copy, since the
    embedder was handed what the original decodes to, and may have changed it since."""
    return Value(text) if text else None
