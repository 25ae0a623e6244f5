"""What the scheduler needs of a runtime."""

from collections.abc import Sequence
from typing import Protocol

from modhost_abi.wire.guest import Dialect, LogMessage, Step


class Trapped(Exception):
    """The guest trapped or broke the ABI. Its sandbox must be closed and never entered again."""

    def __init__(self, why: str, output: Sequence[LogMessage] = ()) -> None:
        super().__init__(why)
        self.output = output  # What it wrote in the step that it did not finish.


class Sandbox(Protocol):
    """One mod in one Store. A step runs in slices, each ended by the engine's next tick."""

    dialect: Dialect

    def begin(self, step: Step) -> bytes | None:
        """Run the first slice of a step. Return the guest's reply, or None if it was preempted."""

    def resume(self) -> bytes | None:
        """Run one more slice of the preempted step."""

    def close(self) -> None:
        """Free the Store, abandoning a preempted step."""
