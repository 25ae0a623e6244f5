"""The tasks of one instance's `$` calls.

A task is some thirty objects, which the embedder's garbage collector stops the loop to look at.
So the calls that one dispatch makes have only so many at a time, and the rest wait in order.
Timers are left out of that: they would ring late, and hold up every call behind them.
"""

from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from types import CoroutineType

import anyio
import anyio.lowlevel

from modhost._base.tasks import Tasks, is_cancelled
from modhost._dispatch.dispatcher import above
from modhost_abi.values import NOTHING, Value
from modhost_abi.wire.records import Ancestry

Work = Awaitable[Value | None]

_CANCELLED_PER_TURN = 16  # Thousands of tasks that end at once would hold up the loop.


class CallTasks:
    __slots__ = ("_finish", "_lines", "_most", "_running", "_scopes", "_tasks", "_waiting")

    def __init__(
        self, tasks: Tasks, most: int, finish: Callable[[int, Value | BaseException], None]
    ) -> None:
        """`finish` gets the key and the outcome of each call that was not cancelled."""
        self._tasks = tasks
        self._most = most
        self._finish = finish
        self._scopes: dict[int, anyio.CancelScope] = {}  # By key.
        self._waiting: dict[int, Ancestry] = {}  # By key.
        self._running: Counter[int] = Counter()  # These two are by dispatch.
        self._lines: dict[int, OrderedDict[int, Work]] = {}

    def add(self, key: int, ancestry: Ancestry, work: Work) -> None:
        if self._running[ancestry.dispatch] < self._most:
            self._running[ancestry.dispatch] += 1
            self._scopes[key] = scope = anyio.CancelScope()
            self._tasks.spawn(self._run, key, scope, ancestry, work, True)
        else:
            self._waiting[key] = ancestry
            self._lines.setdefault(ancestry.dispatch, OrderedDict())[key] = work

    def add_timer(self, key: int, ancestry: Ancestry, work: Work) -> None:
        self._scopes[key] = scope = anyio.CancelScope()
        self._tasks.spawn(self._run, key, scope, ancestry, work, False)

    def cancel(self, key: int) -> None:
        if (scope := self._scopes.pop(key, None)) is not None:
            scope.cancel()
        elif key in self._waiting and isinstance(work := self._leave_line(key)[1], CoroutineType):
            work.close()

    def clear(self) -> None:
        for key in list(self._waiting):
            self.cancel(key)
        scopes, self._scopes = list(self._scopes.values()), {}
        if _cancel_some(scopes):
            self._tasks.spawn(_cancel_the_rest, scopes)

    def _leave_line(self, key: int) -> tuple[Ancestry, Work]:
        ancestry = self._waiting.pop(key)
        work = (line := self._lines[ancestry.dispatch]).pop(key)
        if not line:
            del self._lines[ancestry.dispatch]
        return ancestry, work

    async def _run(
        self, key: int, scope: anyio.CancelScope, ancestry: Ancestry, work: Work, is_counted: bool
    ) -> None:
        above.set(Ancestry(depth=ancestry.depth + 1))
        outcome: Value | BaseException = NOTHING
        with scope:
            try:
                outcome = await work or NOTHING
            except Exception as error:
                outcome = error
            except BaseException as error:
                # A provider's own KeyboardInterrupt or CancelledError ends only its call.
                if is_cancelled() or _is_closing(error):
                    raise
                outcome = error
        if is_counted:
            if left := self._running.pop(ancestry.dispatch) - 1:
                self._running[ancestry.dispatch] = left
            if line := self._lines.get(ancestry.dispatch):
                first = next(iter(line))
                self.add(first, *self._leave_line(first))
        if self._scopes.get(key) is scope:
            del self._scopes[key]
            self._finish(key, outcome)
        del outcome  # An exception's traceback holds this frame.


def _cancel_some(scopes: list[anyio.CancelScope]) -> bool:
    """Returns whether any are left. The newest go first, so none that waits in line gets to run."""
    for _ in range(min(len(scopes), _CANCELLED_PER_TURN)):
        scopes.pop().cancel()
    return bool(scopes)


async def _cancel_the_rest(scopes: list[anyio.CancelScope]) -> None:
    while _cancel_some(scopes):
        await anyio.lowlevel.checkpoint()


def _is_closing(error: BaseException) -> bool:
    """Whether this coroutine itself is being closed. A provider's GeneratorExit has its frames."""
    stack = error.__traceback__
    return type(error) is GeneratorExit and (stack is None or stack.tb_next is None)
