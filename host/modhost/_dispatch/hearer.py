"""A mod as one event's route sees it."""

from typing import NamedTuple

from modhost._dispatch.member import Member
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.events.index import Selection
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.records import (
    Bypass,
    Entry,
    Failure,
    Permissions,
)


class Hearer(NamedTuple):
    """A mod, with those of its hooks that hear one event."""

    place: int  # Among all that hear it.
    member: Member
    selection: Selection

    @property
    def permissions(self) -> Permissions:
        return self.member.permissions

    @property
    def selective(self) -> bool:
        return self.selection.unconditional != self.selection.hooks

    def with_only(self, hooks: int) -> "Hearer":
        return self._replace(selection=self.selection._replace(hooks=self.selection.hooks & hooks))

    def spec(self, table: int) -> frames.StopSpec:
        _, hooks, without_op, own, _ = self.selection
        return frames.StopSpec(
            self.permissions, table, f"{hooks:x}", f"{without_op:x}", f"{own:x}", self.selective
        )

    def may_want(self, e: Value, bypass: Bypass | None) -> bool:
        if bypass is not None and bypass.skips(self.permissions.tier):
            return False
        return self.selection.find(0, e.data)[0] >= 0

    def entry(self, failure: Failure, refused: bool) -> Entry:
        permissions, word = self.permissions, "refused" if refused else "skipped"
        action = "refused" if refused else "passed"
        return Entry(
            self.place, permissions.name, permissions.tier, word, str(failure), action=action
        )


class RefusingHooks(NamedTuple):
    """A guard's hooks that cannot run. Whatever they might have matched is refused."""

    hearer: Hearer
    failure: Failure

    def enter(
        self, dispatch: Dispatch, position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> bool:
        if not self.hearer.may_want(e, bypass):
            return False
        dispatch.report(self.hearer.permissions, self.failure, refused=True)
        if dispatch.traced:
            dispatch.note(caller, self.hearer.entry(self.failure, refused=True))
        caller.deliver(dispatch.refusal_for(self.failure))
        return True
