"""The work that every peer does: the events, the core, the hooks and the right answers."""

import itertools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Call = Callable[[Json], Awaitable[Any]]
Language = Literal["python", "javascript", "compiled"]
Style = Literal["tail", "result", "store", "rewrite", "regex", "other-event", "other-tool"]

LANGUAGES: tuple[Language, ...] = ("python", "javascript", "compiled")
SECRET = "BEGIN PRIVATE KEY"
PLACEHOLDER = "rm -rf /XXXX"
STORED = "rm -rf /kept"


class Hook(NamedTuple):
    """Refuses one command and passes on the rest. `serial` makes each source different.

    A `result` hook also withholds a result that holds SECRET, and a `store` hook gets the command
    to refuse from the host. Only modhost has the later styles, or a choice of language.
    """

    style: Style
    language: Language
    serial: int

    @property
    def forbidden(self) -> str:
        return f"rm -rf /{self.serial:04}"


class WrongAnswer(Exception):
    """A figure for work that was not done is worth nothing."""


def events(**extra: Any) -> Iterator[Json]:
    """Tool calls of about 300 bytes, no two alike."""
    for number in itertools.count():
        yield {
            "tool": "Bash",
            "tool_use_id": f"toolu_{number:024}",
            "command": f"git push origin topic-{number} --force-with-lease && npm test -- --ci",
            "description": f"Push branch {number}, then run the whole test suite once more",
            "timeout": 120_000 + number,
            "run_in_background": False,
            "cwd": "/srv/checkouts/shop",
            **extra,
        }


async def core(e: Json) -> Json:
    return {"result": "ran " + e["command"]}


async def store_get(key: str) -> str:
    """The peers' store. It is only a dict, where modhost's is a database."""
    return {"forbidden": STORED}[key]


def expect(answer: object, wanted: object) -> None:
    if answer != wanted:
        raise WrongAnswer(f"got {answer!r:.300}, not {wanted!r:.300}")


def check(e: Json, answer: Json) -> None:
    expect(answer, {"result": "ran " + e["command"]})


async def prove(call: Call, hooks: list[Hook]) -> None:
    """Show that each hook is in the chain and does its job, by making it refuse."""
    for hook, e in zip(hooks, events(), strict=False):
        e["command"] = STORED if hook.style == "store" else hook.forbidden
        if hook.style in ("other-event", "other-tool"):
            check(e, await call(e))
        else:
            expect(await call(e), {"deny": e["command"]})
        if hook.style == "result":
            expect(await call({**e, "command": f"echo {SECRET}"}), {"deny": "secret"})
