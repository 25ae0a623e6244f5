"""What the scheduler needs of a runtime."""

from typing import Protocol

from modhost_abi.wire.guest import Dialect, Step


class Trapped(Exception):
    """The guest trapped or broke the ABI. Its sandbox must be closed and never entered again."""


class Sandbox(Protocol):
    """One mod in one Store. A step runs in slices, each ended by the engine's next tick."""

    dialect: Dialect

    def begin(self, step: Step) -> bytes | None:
        """Run the first slice of a step. Return the guest's reply, or None if it was preempted."""

    def resume(self) -> bytes | None:
        """Run one more slice of the preempted step."""

    def close(self) -> None:
        """Free the Store, abandoning a preempted step."""
