"""The `--limit` option."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Sequence
from functools import partial

import click

from modhost._base.text import printable
from modhost_abi.limits import Limits

_Command = Callable[..., None]
_NAMES = [field.name for field in dataclasses.fields(Limits)]
_UNITS = {"": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_AMOUNT = re.compile(r"(\d[\d_]{0,20}(?:\.\d+)?) ?([kmg]ib)?", re.IGNORECASE | re.ASCII)


def _read_limits(
    base: Limits, _: click.Context, __: click.Parameter, given: Sequence[str]
) -> Limits:
    try:
        return dataclasses.replace(base, **dict(map(_one_limit, given)))  # type: ignore[arg-type]
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


def _one_limit(text: str) -> tuple[str, float]:
    written, _, amount = text.partition("=")
    if (name := written.replace("-", "_")) not in _NAMES:
        close = difflib.get_close_matches(name, _NAMES, 1)
        hint = f"did you mean {close[0]}?" if close else f"they are {', '.join(_NAMES)}"
        raise ValueError(f"there is no limit {written!r}; {hint}")
    match = _AMOUNT.fullmatch(amount)
    if not match or (match[2] and "bytes" not in name):
        raise ValueError(f"write {name}=NUMBER" + ", with KiB, MiB or GiB" * ("bytes" in name))
    number = float(match[1]) * _UNITS[(match[2] or "").lower()]
    return name, int(number) if number.is_integer() else number


def limits_option_over(base: Limits) -> Callable[[_Command], _Command]:
    return click.option(
        "--limit",
        "limits",
        metavar="NAME=VALUE",
        multiple=True,
        callback=partial(_read_limits, base),
        help="A field of Limits, such as memory_bytes=128MiB. May be repeated.",
    )


limits_option = limits_option_over(Limits())
