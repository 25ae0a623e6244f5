"""What the pump needs of the place where it runs."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Protocol


class Wakeable(Protocol):
    def set(self) -> None: ...


class Waiter(Wakeable, Protocol):
    """Wakes one waiting task, once."""

    def wait(self) -> Awaitable[object]: ...


class Task(Protocol):
    def cancel(self) -> object: ...


@dataclass(frozen=True, slots=True)
class Plan:
    """What a hook's source proves about it, which lets the pump leave work out."""

    # The only keys of `e` that it reads; None if `e` may be used in any other way.
    fields: tuple[str, ...] | None = None
    # The lines on which `next` is called only to return its result.
    tail_lines: frozenset[int] = frozenset()
    # It has no other use for `next`.
    only_tails: bool = False
    # Nor does it wait for anything else, so it needs no task.
    immediate: bool = False
    # It gives `next` only `e` or `{**e, ...}`, so the keys that it does not read need no decoding.
    patches: bool = False
    # It never changes a result of `next` in place.
    relays: bool = False
    # It awaits only calls of `next` and of `api`, each on the spot, so it needs no task either.
    direct: bool = False
    # The only keys that it reads of its one result from `next`; None if it may read more.
    result_fields: tuple[str, ...] | None = None
    # It is `direct`, and runs no code between a result of `next` and its end.
    only_returns: bool = False
    # After each `yield`, it does nothing but take the next chunk from `next`.
    loops: bool = False
    # Why it is neither `immediate` nor `direct`, for its author.
    detour: str = ""


class Port(Protocol):
    def emit(self, message: str) -> None:
        """Send one guest message, given as JSON."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> Task:
        """Run a coroutine as a task with a context of its own. It may start at once."""

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Call it once the running task has ended or begun to wait."""

    def library_task(self) -> object:
        """Give None if the running task is the port's own kind, to which a `Pending` yields
        itself. The tasks of asyncio and trio need a `waiter`."""

    def waiter(self) -> Waiter: ...

    def now_us(self) -> float:
        """Read the monotonic clock on which the steps are stamped."""

    def resolve(self, program: Mapping[str, Any]) -> Callable[..., object]:
        """Run the mod's top level and return its `register`."""

    def files_run(self) -> list[str]:
        """The files that loading ran, besides the entry."""

    def plan(self, hook: Callable[..., object]) -> Plan:
        """Say what is known of a hook. `Plan()` is always right."""

    def locate(self, filename: str) -> str | None:
        """Give the name to report for a file of the mod's own, and None for any other."""
