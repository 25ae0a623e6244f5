"""`modhost run`: send events through mods, and print the results."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click
from anyio.from_thread import start_blocking_portal

from modhost._base.errors import InvalidValue, ModhostError
from modhost._base.records import Trace
from modhost._cli.common import (
    TENANT,
    LoadOptions,
    as_json,
    describe_link,
    mod_options,
    say,
    show_notice,
)
from modhost._cli.echoing import echo_tool, fire, parse_object

_Fire = Callable[[str, dict[str, Any], Trace | None], Any]


@click.command()
@mod_options
@click.option("--event", metavar="NAME", help="The event to raise, such as tool.call.")
@click.option("--input", "text", metavar="JSON", help="Its fields. [default: lines of stdin]")
@click.option("--answer", metavar="TEXT", help="Answer every question with this.")
@click.option("--declare", metavar="NAME", multiple=True, help="Add an event of your own.")
@click.option("--trace", is_flag=True, help="Show what each mod did, on stderr.")
def command(
    setup: LoadOptions,
    event: str | None,
    text: str | None,
    answer: str | None,
    declare: tuple[str, ...],
    trace: bool,
) -> None:
    """Send events through mods, and print one JSON result a line.

    No tool runs: the core echoes what reaches it. Without --input, each line of stdin is one
    event's fields; without --event too, it is {"event": NAME, "input": FIELDS}.

    \b
    modhost run guard.py --event tool.call --input '{"tool": "Bash", "command": "ls"}'
    """
    if text is not None and event is None:
        raise click.UsageError("--input needs --event, such as --event tool.call")
    with _loaded(setup.staged(), answer, declare) as send:
        if text is not None:
            _answer(send, event, text, trace)
        elif not _answer_all(send, event, setup.limits.message_bytes, trace):
            sys.exit(1)


@contextmanager
def _loaded(setup: LoadOptions, answer: str | None, declare: Iterable[str]) -> Iterator[_Fire]:
    """The host gets a thread, so that its timers run while this one waits for stdin."""
    host = setup.host()
    for name in declare:
        try:
            host.declare(name)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--declare") from None
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(host):
        opening = partial(
            host.session,
            TENANT,
            cores={"tool.call": echo_tool},
            ask=None if answer is None else lambda question: answer,
            on_notice=show_notice,
        )
        with portal.wrap_async_context_manager(portal.call(opening)) as session:
            portal.call(setup.load, session)
            yield partial(portal.call, fire, session)


def _lines(longest: int) -> Iterator[str]:
    """An overlong line is cut short, so that it never has to fit in memory."""
    with open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False) as stdin:
        while line := stdin.readline(longest + 1):
            rest = line
            while len(rest) > longest and not rest.endswith("\n"):
                rest = stdin.readline(longest + 1)
            yield line.removesuffix("\n")


def _answer_all(send: _Fire, event: str | None, longest: int, traced: bool) -> bool:
    all_good = True
    for number, line in enumerate(_lines(longest), 1):
        try:
            if len(line) > longest:
                raise InvalidValue(f"it is past Limits.message_bytes ({longest:,})")
            if line.strip():
                _answer(send, event, line, traced)
        except ModhostError as error:
            all_good = False
            say(f"Error: line {number}: {error}", err=True)
            say(as_json({"error": str(error), "line": number}))
    return all_good


def _answer(send: _Fire, event: str | None, text: str, traced: bool) -> None:
    e: Any = parse_object(text)
    if event is None:
        event, e = e.get("event"), e.get("input")
        if not isinstance(event, str) or not isinstance(e, dict):
            raise InvalidValue('write {"event": NAME, "input": {...}}, or give --event NAME')
    trace = Trace()
    try:
        say(as_json(send(event, e, trace if traced else None)))
    finally:
        for link in trace.links:
            say(describe_link(link), err=True, dim=True)
