"""What the worker's loop needs of a language."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from modhost_abi.limits import Limits
from modhost_abi.wire.guest import JSON, Dialect, LogMessage, Step
from modhost_abi.wire.large import Sliced
from modhost_worker.wasm.regions import Image, Regions

# See patches.py. A piece has the pages at which its runs start and end, and their content.
Patch = tuple[tuple[bytes, bytes], ...]


class Trapped(Exception):
    """The guest trapped or broke the ABI. Its sandbox must be closed and never entered again."""

    def __init__(self, why: str, output: Sequence[LogMessage] = ()) -> None:
        super().__init__(why)
        self.output = output  # What it wrote in the step that it did not finish.


def as_trap(error: Exception) -> Trapped:
    """Whatever went wrong in a sandbox, it happened to that Store alone."""
    return error if isinstance(error, Trapped) else Trapped(f"its runtime failed: {error!r:.300}")


class Steps(Protocol):
    """A guest that takes steps. A step runs in slices, each ended by the engine's next tick."""

    def begin(self, step: Step) -> bytes | None:
        """Run the first slice of a step. Return the guest's reply, or None if it was preempted."""

    def resume(self) -> bytes | None:
        """Run one more slice of the preempted step."""


class Sandbox(Steps, Protocol):
    """One guest in one Store."""

    dialect: Dialect
    regions: Regions

    @property
    def draws(self) -> int:
        """A number that changes whenever the guest reads a clock or asks for random bytes."""

    def save(self) -> Any:
        """The state that it has outside its memory, between two steps."""

    def restore(self, saved: Any, opened_ns: int) -> None:
        """Serve the environment that opened at this monotonic time, once its memory is in place.
        `saved` is None for one that has not run yet."""

    def close(self) -> None:
        """Free the Store, abandoning a preempted step."""


class Code(ABC):
    """What sandboxes are made from: an interpreter, or one compiled mod."""

    image: Image
    patch: Patch = ()  # From `image` to the memory that a sandbox starts with.
    # If so, a copy of a loaded guest's memory is a loaded guest, in any sandbox of this code.
    state_is_memory = True
    parkable = True  # `Sandbox.save` misses nothing.
    sandbox_bytes: int  # What wasmtime and the worker hold for each sandbox.
    bytes = mappings = 0  # What it holds itself, for its one tenant.

    @abstractmethod
    def sandbox(
        self, image: Image | None = None, size: int = 0, limits: Limits | None = None
    ) -> Sandbox:
        """Its memory starts as `image`, by default the code's own, and has at least `size`.
        `limits` are its tenant's, by default the worker's."""

    def close(self) -> None:  # noqa: B027
        """One program has done with it."""


class Runtime(Protocol):
    """Makes the code of one language. Only its constructor may open files."""

    dialect: Dialect
    keeps_forms: bool  # Its language tells 1.0 from 1, and keeps an object's keys in order.

    def load(self, binary: bytearray) -> Sliced[Code]: ...


class Interpreter(Code):
    """A runtime that is the code of all its mods, whose source comes with LOAD."""

    dialect = JSON
    keeps_forms = True

    def load(self, binary: bytearray) -> Sliced[Code]:
        yield from ()
        return self
