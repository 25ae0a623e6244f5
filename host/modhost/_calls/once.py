"""Keeps a fresh instance's `session.start` from repeating what an earlier one's set in motion."""

from collections.abc import Awaitable, Callable
from hashlib import blake2b

from modhost._base.errors import CallError
from modhost._base.shares import Allowance
from modhost._capabilities.capability import Context
from modhost_abi.values import Value
from modhost_abi.wire import frames


class MadeOnce:
    """One mod's, over all its instances."""

    __slots__ = ("_held", "_made")

    def __init__(self, held: Allowance) -> None:
        self._held = held
        self._made: dict[tuple[str, bytes], tuple[int, Value | None]] = {}  # The maker, the answer.

    async def answer(
        self, context: Context, request: frames.Request, make: Callable[[], Awaitable[Value | None]]
    ) -> Value | None:
        number, key = context.instance.number, (request.name, blake2b(request.arguments).digest())
        maker, result = self._made.get(key, (number, None))
        if maker != number:
            context.reporter.say(
                "output",
                f"its session.start ran again in a fresh copy; the $.{request.name} call it had"
                " already made was not made again",
                level="debug",
            )
            if result is None:
                raise CallError("an earlier copy made this call, and never had its answer")
            return result
        if len(self._made) >= context.limits.registrations:
            raise CallError("past Limits.registrations for calls in session.start", "limit")
        self._made[key] = (maker, None)
        result = await make()
        self._held.take(len(result or b""))
        self._made[key] = (maker, None if result is None else Value(result))
        return result

    def close(self) -> None:
        self._held.close()
