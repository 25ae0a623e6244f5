"""The seam at which telemetry attaches."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from modhost._base.records import Trace, TracedLink
from modhost_abi.events.event import Event

EndCall = Callable[[bool], None]  # Told whether the call was rejected.


class Tracer(Protocol):
    async def dispatch(
        self,
        tenant: str,
        session: str,
        event: Event,
        wanted: Trace | None,
        run: Callable[[Trace | None], Awaitable[Any]],
    ) -> Any:
        """Wrap one of the embedder's dispatches, which `run` makes."""

    def hooks(self, dispatch: int, links: list[TracedLink]) -> AbstractContextManager[None]:
        """Wrap the hooks of one traced event. `links` is filled in by the end."""

    def call(self, dispatch: int, name: str, mod: str) -> EndCall | None:
        """Note a `$` call, if its hook's dispatch is being traced."""
