"""What one server process owns: the host, the model, the open conversations and their turns."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx
from anyio.abc import TaskGroup

from modhost import HookFailed, Host, InvalidValue, LimitExceeded, LoadError
from modhost.turns import PromptDropped

from .accounts import Account
from .channel import Channel
from .conversation import Conversation, Refused
from .models import Model, remote, scripted
from .settings import Settings
from .turn import Agent, TurnError

_REQUESTS_PER_TENANT = 32
_LAST_WORD_SECONDS = 5

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings, host: Host, model: Model, turns: TaskGroup) -> None:
        self.settings = settings
        self.host = host
        self.conversations: dict[tuple[str, str], Conversation] = {}  # By tenant and name.
        self._model = model
        self._turns = turns
        self._requests: Counter[str] = Counter()
        self._running: Counter[str] = Counter()  # Turns, by tenant.

    @contextmanager
    def request_of(self, account: Account) -> Iterator[None]:
        if self._requests[account.name] >= _REQUESTS_PER_TENANT:
            raise Refused(429, f"A tenant may have {_REQUESTS_PER_TENANT} requests at once")
        self._requests[account.name] += 1
        try:
            yield
        finally:
            self._requests[account.name] -= 1

    def start_turn(self, account: Account, name: str, text: str) -> Channel:
        """The turn has a task of its own, so that a client that hangs up leaves no half step."""
        if self._running[account.name] >= (most := self.settings.turns_per_tenant):
            raise Refused(429, f"A tenant may have {most} turns at once")
        if (key := (account.name, name)) not in self.conversations:
            self.conversations[key] = Conversation(self.host, self.settings, account, name)
        conversation = self.conversations[key]
        channel = conversation.begin_turn()
        self._running[account.name] += 1
        self._turns.start_soon(self._run, conversation, channel, text)
        return channel

    async def _run(self, conversation: Conversation, channel: Channel, text: str) -> None:
        try:
            type, text = await self._outcome(conversation, channel, text)
            with anyio.move_on_after(_LAST_WORD_SECONDS):
                await channel.send(type, text=text)
        finally:
            conversation.end_turn()
            self._running[conversation.account.name] -= 1

    async def _outcome(self, talk: Conversation, channel: Channel, text: str) -> tuple[str, str]:
        try:
            with anyio.move_on_after(self.settings.turn_seconds):
                session, name = await talk.open(), self.settings.model
                agent = Agent(session, talk.history, talk.run_tool, channel, self._model, name)
                return "done", await agent.answer(text)
            return "error", "The turn took too long"
        except PromptDropped as error:
            return "error", f"The prompt was dropped: {error.reason}"
        except (TurnError, HookFailed, InvalidValue, LimitExceeded, LoadError) as error:
            return "error", str(error)
        except Exception:  # Let out, it would cancel the turns of every other tenant.
            log.exception("A turn of %s failed", talk.account.name)
            return "error", "The turn failed on the server"

    async def close_idle_conversations(self) -> None:
        async with anyio.create_task_group() as closing:
            while True:
                await anyio.sleep(self.settings.idle_seconds / 2)
                cutoff = anyio.current_time() - self.settings.idle_seconds
                for key, conversation in list(self.conversations.items()):
                    if conversation.channel is None and conversation.last_used < cutoff:
                        closing.start_soon(_close, self.conversations.pop(key))

    async def aclose(self) -> None:
        await self.host.drain(timeout_ms=1_000)
        async with anyio.create_task_group() as closing:
            for conversation in self.conversations.values():
                closing.start_soon(_close, conversation)


async def _close(conversation: Conversation) -> None:
    try:
        await conversation.aclose()
    except Exception:
        log.exception("A session of %s did not end cleanly", conversation.account.name)


@asynccontextmanager
async def open_service(settings: Settings) -> AsyncIterator[Service]:
    """Leaving lets running turns finish, for up to `drain_seconds`, and then ends each session."""
    store = settings.store.get_secret_value() if settings.store else settings.data / "store.sqlite3"
    policy = [] if settings.policy is None else [settings.policy]
    async with (
        Host(limits=settings.limits, workers=settings.workers, store=store, mods=policy) as host,
        _open_model(settings) as model,
    ):
        async with anyio.create_task_group() as upkeep:
            async with anyio.create_task_group() as turns:
                service = Service(settings, host, model, turns)
                upkeep.start_soon(service.close_idle_conversations)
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
        limits=httpx.Limits(max_connections=None),  # Each tenant's turns are limited already.
    ) as client:
        yield remote(client, settings.model)
