"""What one server process owns: the host, the model, the open tenants and their turns."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx
from anyio.abc import TaskGroup

from modhost import HookFailed, Host, InvalidValue, LimitExceeded

from .accounts import Account
from .channel import Channel
from .models import Model, remote, scripted
from .settings import Settings
from .tenant import Refused, Tenant
from .turn import Turn, TurnError

_REQUESTS_PER_TENANT = 16
_LAST_WORD_SECONDS = 5

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings, host: Host, model: Model, turns: TaskGroup) -> None:
        self.settings = settings
        self._host = host
        self._model = model
        self._turns = turns
        self._tenants: dict[str, Tenant] = {}
        self._requests: Counter[str] = Counter()
        self._last_used: dict[str, float] = {}

    @contextmanager
    def tenant(self, account: Account) -> Iterator[Tenant]:
        """It is not closed while it is in use. Its session opens when it is first needed."""
        name = account.name
        if self._requests[name] >= _REQUESTS_PER_TENANT:
            raise Refused(429, f"A tenant may have {_REQUESTS_PER_TENANT} requests at once")
        if name not in self._tenants:
            self._tenants[name] = Tenant(self._host, self.settings, account)
        self._requests[name] += 1
        try:
            yield self._tenants[name]
        finally:
            self._requests[name] -= 1
            self._last_used[name] = anyio.current_time()

    async def start_turn(self, tenant: Tenant, text: str) -> Channel:
        """The turn has a task of its own, so that a client that hangs up leaves no half step."""
        session, channel = await tenant.begin_turn()
        turn = Turn(session, tenant.account, channel, self._model, self.settings.model)
        self._turns.start_soon(self._run, tenant, turn, text)
        return channel

    async def _run(self, tenant: Tenant, turn: Turn, text: str) -> None:
        try:
            type, text = await self._outcome(turn, text)
            with anyio.move_on_after(_LAST_WORD_SECONDS):
                await turn.channel.send(type, text=text)
        finally:
            tenant.end_turn()
            self._last_used[tenant.account.name] = anyio.current_time()

    async def _outcome(self, turn: Turn, text: str) -> tuple[str, str]:
        try:
            with anyio.move_on_after(self.settings.turn_seconds):
                return "done", await turn.run(text)
            return "error", "The turn took too long"
        except (TurnError, HookFailed, InvalidValue, LimitExceeded) as error:
            return "error", str(error)
        except Exception:  # Let out, it would cancel the turns of every other tenant.
            log.exception("A turn of %s failed", turn.account.name)
            return "error", "The turn failed on the server"

    async def close_idle_tenants(self) -> None:
        async with anyio.create_task_group() as closing:
            while True:
                await anyio.sleep(self.settings.idle_seconds / 2)
                cutoff = anyio.current_time() - self.settings.idle_seconds
                for name, tenant in list(self._tenants.items()):
                    busy = self._requests[name] or tenant.channel is not None
                    if not busy and self._last_used[name] < cutoff:
                        del self._tenants[name], self._requests[name], self._last_used[name]
                        closing.start_soon(_close, tenant)

    async def aclose(self) -> None:
        await self._host.drain(timeout_ms=1_000)
        async with anyio.create_task_group() as closing:
            for tenant in self._tenants.values():
                closing.start_soon(_close, tenant)


async def _close(tenant: Tenant) -> None:
    try:
        await tenant.aclose()
    except Exception:
        log.exception("The session of %s did not end cleanly", tenant.account.name)


@asynccontextmanager
async def open_service(settings: Settings) -> AsyncIterator[Service]:
    """Leaving lets running turns finish, for up to `drain_seconds`, and then ends each session."""
    store = settings.store.get_secret_value() if settings.store else settings.data / "store.sqlite3"
    async with (
        Host(limits=settings.limits, workers=settings.workers, store=store) as host,
        _open_model(settings) as model,
    ):
        if settings.policy is not None:  # Better found out now than by the first tenant.
            async with host.session("operator check") as session:
                await session.load(settings.policy, tier="prepend", id="policy")
        async with anyio.create_task_group() as upkeep:
            async with anyio.create_task_group() as turns:
                service = Service(settings, host, model, turns)
                upkeep.start_soon(service.close_idle_tenants)
                yield service
                turns.cancel_scope.deadline = anyio.current_time() + settings.drain_seconds
            upkeep.cancel_scope.cancel()
        await service.aclose()


@asynccontextmanager
async def _open_model(settings: Settings) -> AsyncIterator[Model]:
    if settings.model_url is None:
        yield scripted
        return
    async with httpx.AsyncClient(
        base_url=settings.model_url,
        headers={"x-api-key": settings.model_key.get_secret_value()},
        timeout=settings.turn_seconds,
        limits=httpx.Limits(max_connections=None),  # A tenant has one turn at a time already.
    ) as client:
        yield remote(client, settings.model)
