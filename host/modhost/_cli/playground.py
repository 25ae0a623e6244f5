"""What each line typed into `modhost dev` does."""

import os
from collections import deque
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import anyio

from modhost._api.host import Host
from modhost._api.mod import StatusChange, watch
from modhost._api.session import Session
from modhost._base.errors import InvalidValue, ModhostError
from modhost._base.notices import describe_notice
from modhost._base.raised import RAISED_BY_HAND
from modhost._base.records import Notice, Question, Trace
from modhost._cli.common import TENANT, LoadOptions, as_json, describe_link, say
from modhost._cli.echoing import echo_tool, fire, parse_object
from modhost._cli.screen import Screen
from modhost._packages.packing import staged
from modhost_abi.events.catalogue import EVENTS

_HELP = {
    "EVENT {JSON}": 'Raise an event: tool.call {"tool": "Read", "file_path": ".env"}',
    "!COMMAND": "Raise tool.call for Bash. Nothing runs: the core echoes.",
    "/NAME [ARGS]": "Run a mod's command.",
    ":draw [COMPONENT [ID]]": "Show a drawing (Pane main) and keep it up to date.",
    ":press KEY": "Press a button in a drawing or a pane.",
    ":enter KEY VALUE": "Fill in an input there, or choose an option.",
    ":close ID": "Close a pane. Panes appear when mods open them.",
    ":mods": "List the mods and their commands.",
    ":help, :quit": "Ctrl-D quits too.",
}


class _Asked:
    def __init__(self, question: Question) -> None:
        self.question = question
        self.answer: str | None = None
        self.answered = anyio.Event()


class Playground:
    def __init__(self, setup: LoadOptions) -> None:
        self.host: Host = setup.host(on_status=self._show_status)
        self.asked: deque[_Asked] = deque()
        self._setup = setup
        self._screen = Screen()

    def open(self) -> Session:
        self._loaded = anyio.Event()
        self._session = self.host.session(
            TENANT,
            cores={"tool.call": echo_tool},
            ask=self._ask,
            on_notice=self._show_notice,
            surface="terminal",
        )
        self._session.will_raise(RAISED_BY_HAND)
        return self._session

    async def load(self) -> None:
        setup = await anyio.to_thread.run_sync(self._setup.staged)
        stage = partial(staged, limits=setup.limits)
        for mod, path in zip(await setup.load(self._session), self._setup.mods, strict=True):
            watch(mod, os.path.abspath(path), stage)
        self._loaded.set()
        say("Saving a mod reloads it. Type :help for what you can do.", dim=True)

    def words(self) -> list[str]:
        """What a line may start with."""
        commands = [f"/{each.name}" for each in self._session.commands]
        events = [name for name, event in EVENTS.items() if event.served and not event.op]
        actions = (":draw", ":press", ":enter", ":close", ":mods", ":help", ":quit")
        return [*commands, *events, *actions]

    def answer(self, line: str) -> None:
        """Answer the oldest question, by an option's number or in words. Nothing dismisses it."""
        asked = self.asked.popleft()
        numbered = {str(number): label for number, label in enumerate(asked.question.options, 1)}
        spelled = {label.casefold(): label for label in asked.question.options}
        asked.answer = (numbered | spelled).get(line.casefold(), line) or None
        asked.answered.set()
        self._show_question()

    async def perform(self, line: str) -> None:
        with _errors_shown():
            await self._loaded.wait()
            await self._perform(line)

    async def _perform(self, line: str) -> None:
        word, _, rest = (part.strip() for part in line.partition(" "))
        if line.startswith("!"):
            await self._fire("tool.call", {"tool": "Bash", "command": line[1:].strip()})
        elif line.startswith("/"):
            await self._fire("command.run", {"command": word[1:], "args": rest})
        elif word == ":draw":
            component, _, request = rest.partition(" ")
            self._screen.show(component or "Pane", request or "main")
            await self._screen.redraw(self._session)
        elif word == ":close":
            self._screen.hide("Pane", rest)
            await self._session.close_pane(rest)
        elif word == ":press":
            await self._use(rest, None)
        elif word == ":enter":
            await self._use(*rest.partition(" ")[::2])
        elif word == ":mods":
            self._show_mods()
        elif word == ":help":
            for form, meaning in _HELP.items():
                say(f"  {form:<24}{meaning}")
        elif "." in word:
            await self._fire(word, parse_object(rest or "{}"))
        else:
            raise InvalidValue(f"{word} is no event or action; type :help")

    async def _fire(self, event: str, e: dict[str, Any]) -> None:
        trace = Trace()
        try:
            result = await fire(self._session, event, e, trace)
        finally:
            for link in trace.links:
                if link.action != "missed":
                    say(f"  {describe_link(link)}", dim=True)
        say(as_json(result), fg="red" if "deny" in result else "green")

    async def _use(self, key: str, value: str | None) -> None:
        await self._fire(*self._screen.action_on(key, value))
        await self._screen.redraw(self._session)

    async def _refresh(self) -> None:
        with _errors_shown():
            await self._screen.redraw(self._session)

    async def _ask(self, question: Question) -> str | None:
        self.asked.append(asked := _Asked(question))
        if len(self.asked) == 1:
            self._show_question()
        try:
            await asked.answered.wait()
        finally:
            if asked in self.asked:  # Its hook was given up.
                self.asked.remove(asked)
                self._show_question()
        return asked.answer

    def _show_question(self) -> None:
        if self.asked:
            question = self.asked[0].question
            say(f"{question.mod or 'The host'} asks: {question.text}", fg="magenta", bold=True)
            for number, label in enumerate(question.options, 1):
                say(f"  {number}. {label}", fg="magenta")

    def _show_notice(self, notice: Notice) -> Awaitable[None] | None:
        if notice.kind == "open":
            self._screen.show("Pane", notice.details["id"])
        elif notice.kind == "close":
            self._screen.hide("Pane", notice.details["id"])
        if notice.kind in ("open", "invalidate"):
            return self._refresh()
        for line in describe_notice(notice):
            say(line, fg="red" if notice.kind == "failure" else "yellow")
        return None

    def _show_status(self, change: StatusChange) -> Awaitable[None] | None:
        if change.status == "unloaded":
            return None
        good = change.status == "loaded"
        why = f": {change.reason}" if change.reason else ""
        say(f"[{change.mod.name}] {change.status}{why}", fg="blue" if good else "red")
        return self._refresh()

    def _show_mods(self) -> None:
        for mod in self._session.mods:
            kind = "guard" if mod.guard else "observer"
            say(f"  {mod.name}: {mod.status}, {kind}, {mod.usage.cpu_ms:.1f} ms of CPU")
        for each in self._session.commands:
            say(f"  /{each.name}: {each.description}")
        for each in self._session.tools:
            say(f"  tool {each.name}: {each.description}")


@contextmanager
def _errors_shown() -> Iterator[None]:
    try:
        yield
    except ModhostError as error:
        say(f"error: {error}", fg="red")
