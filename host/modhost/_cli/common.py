"""What the subcommands share: logs, errors, printing, and the options that load mods.

Exit codes: 0 success, 1 a mod or an input is at fault, 2 wrong usage, 3 the host cannot start,
130 Ctrl-C, 141 a closed pipe.
"""

import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import orjson
import structlog
from structlog.typing import EventDict

from modhost._api.host import Host
from modhost._api.mod import Mod
from modhost._api.session import Session
from modhost._base.errors import LoadError, ModhostError, StartError
from modhost._base.grants import Grants
from modhost._base.notices import describe_notice, quoted
from modhost._base.records import Notice, TracedLink
from modhost._base.text import printable
from modhost._cli.limits import limits_option
from modhost._packages import Package, read_package
from modhost._packages.packing import staged
from modhost._process.launcher import MISSING_WALL
from modhost_abi.limits import Limits

MEMORY_STORE = "sqlite://"
TENANT = "local"
PACKAGE = Path(__file__).parents[1]

_CANNOT_START, _INTERRUPTED, _PIPE_CLOSED = 3, 130, 141


def configure_logging(verbosity: int = 0) -> None:
    """Logs go to stderr, so that stdout holds only results."""
    level = (logging.WARNING, logging.INFO, logging.DEBUG)[min(verbosity, 2)]

    def choose(logger: object, method: str, line: EventDict) -> EventDict:
        """Commands tell of a mod's faults in their own way, so a warning would repeat them."""
        if line["event"] == MISSING_WALL and line["wall"] == "seccomp":
            _tell_of_one_wall(line["reason"])
        if method == "warning" and not verbosity:
            raise structlog.DropEvent
        return line

    structlog.configure(
        processors=[
            choose,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False),
            structlog.processors.format_exc_info,
            structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"]),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


@functools.cache  # Once, however many workers the command starts.
def _tell_of_one_wall(reason: str) -> None:
    text = f"Note: mods have one wall here, their WASM sandbox. There is no seccomp: {reason}."
    say(text, err=True, fg="yellow")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn what a user can cause into a message and an exit code."""
    try:
        yield
    except BaseException as raised:
        error = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, KeyboardInterrupt):
            sys.exit(_INTERRUPTED)
        if isinstance(error, BrokenPipeError):
            # Otherwise Python complains when it flushes stdout on the way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_PIPE_CLOSED)
        if isinstance(error, ModhostError | OSError):
            # These newlines are the host's own, between the faults of one load.
            traceback = quoted(error.traceback) if isinstance(error, LoadError) else []
            for line in *f"Error: {error}".split("\n"), *traceback:
                say(line, err=True)
            sys.exit(_CANNOT_START if isinstance(error, StartError) else 1)
        if isinstance(error, click.ClickException | click.exceptions.Exit | SystemExit):
            raise error from None
        raise


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    """Print one line, spelling out escapes and newlines. `style` is for `click.style`."""
    click.secho(printable(text), err=err, **style)


def as_json(value: object) -> str:
    """One line of JSON that is safe to show: what a terminal would act on is escaped."""
    text = orjson.dumps(value).decode()
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _json_escape(each) for each in text)


def _json_escape(character: str) -> str:
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)


def show_notice(notice: Notice) -> None:
    """An `on_notice` that prints to stderr."""
    for line in describe_notice(notice) if notice.kind != "invalidate" else ():
        say(line, err=True, fg="red" if notice.kind == "failure" else None)


def describe_link(link: TracedLink) -> str:
    outcome = link.action if link.outcome == "returned" else f"failed ({link.outcome})"
    return (
        f"{link.event:<12} {link.mod:<18} {outcome:<9} "
        f"cpu {link.cpu_ms:6.2f} ms  await {link.await_ms:7.2f} ms  {link.reason}"
    ).rstrip()


@dataclass(frozen=True)
class LoadOptions:
    """The mods to load and how, as the command line gave them."""

    mods: Sequence[str]
    grants: Grants
    options: Sequence[tuple[str, str, str]]  # The mod's name or "", the key, and the value's text.
    store: str | None
    limits: Limits

    def host(self, one_wall: bool | None = True, **settings: Any) -> Host:
        """Commands that try mods out accept one wall, so that they work on an author's laptop."""
        return Host(limits=self.limits, store=self.store, one_wall=one_wall, **settings)

    def staged(self) -> "LoadOptions":
        """With each folder's dependencies, which no host would fetch. This blocks."""
        return replace(self, mods=[staged(path, self.limits) for path in self.mods])

    async def load(self, session: Session, **settings: Any) -> list[Mod]:
        """Load the mods, outermost first. `settings` go to `Session.load`."""
        return [
            await session.load(path, grants=self.grants, options=options, **settings)
            for path, options in zip(self.mods, self.options_by_mod(), strict=True)
        ]

    def options_by_mod(self) -> list[dict[str, Any]]:
        """A bare key goes to the mods that declare it, or to all if none does."""
        chosen: list[dict[str, Any]] = [{} for _ in self.mods]
        packages = [read_package(path, self.limits) for path in self.mods if self.options]
        for name, key, text in self.options:
            named = [each for each in packages if name in ("", each.name)]
            if not named:
                names = ", ".join(each.name for each in packages)
                raise click.UsageError(
                    f"--option names the mod {name!r}, but there is only {names}"
                )
            takers = [each for each in named if key in each.manifest.user_config] or named
            for package, options in zip(packages, chosen, strict=False):
                if package in takers:
                    options[key] = option_value(package, key, text)
        return chosen


def option_value(package: Package, key: str, text: str) -> object:
    declared = package.manifest.user_config.get(key)
    textual = declared is not None and declared.type not in ("number", "boolean")
    try:
        value = json.loads(text, parse_constant=str)  # orjson would round a huge integer.
    except (ValueError, RecursionError):
        value = text
    if declared is not None and declared.multiple:
        return value if isinstance(value, list) else [text]
    return text if textual else value


def read_grants(context: click.Context, parameter: click.Parameter, path: str | None) -> Grants:
    try:
        return Grants() if path is None else Grants.from_toml(path)
    except (OSError, ValueError) as error:
        raise click.BadParameter(printable(str(error))) from None


def split_options(
    context: click.Context, parameter: click.Parameter, given: Sequence[str]
) -> list[tuple[str, str, str]]:
    options = []
    for each in given:
        target, equals, text = each.partition("=")
        name, _, key = target.rpartition(".")
        if not (equals and key):
            raise click.BadParameter("write KEY=VALUE, or MOD.KEY=VALUE for one mod")
        options.append((name, key, text))
    return options


grants_option = click.option(
    "--grants",
    metavar="FILE.toml",
    callback=read_grants,
    help="What the mods may do besides the defaults.",
)


def mod_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds `MOD...`, `--grants`, `--limit`, `--option` and `--store`, as one `LoadOptions`."""

    @click.argument("mods", metavar="MOD...", nargs=-1, required=True)
    @grants_option
    @limits_option
    @click.option(
        "--option",
        "options",
        metavar="[MOD.]KEY=VALUE",
        multiple=True,
        callback=split_options,
        help="An option for the mods. May be repeated.",
    )
    @click.option(
        "--store",
        metavar="URL",
        help="A SQLite file, sqlite:// for memory, or postgresql://... [default: your own store]",
    )
    @functools.wraps(function)
    def with_setup(
        mods: Any, grants: Any, options: Any, store: Any, limits: Any, **others: Any
    ) -> None:
        function(setup=LoadOptions(mods, grants, options, store, limits), **others)

    return with_setup
