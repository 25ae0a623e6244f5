"""How well a text fits a format, by which a tool may choose from a union."""

import re
from datetime import date, datetime, time, timedelta
from uuid import UUID

import msgspec

from modhost._tools.schemas.readings import Fit

IN_SECONDS = ("duration", "date", "date-time", "time")  # Lenient tools take a number for these.
_ANY_TEXT = ("path", "binary", "password")  # The formats that every text has.
_CLASSES = {"uuid": UUID, "date": date, "date-time": datetime, "time": time, "duration": timedelta}
_UUID_DIGITS = 32
_SECONDS = re.compile(r"[0-9]{1,10}")  # Pydantic takes these for a moment, also as a text.
_DIGIT = re.compile(r"\d")


def fit_of(text: str, format: object) -> Fit:
    """`LOOSE` where that is unknown, since tools also take spellings of their own."""
    if format in _ANY_TEXT or (format == "date-time" and _SECONDS.fullmatch(text)):
        return Fit.COERCED
    if (kind := _CLASSES.get(str(format))) is None:
        return Fit.LOOSE
    try:
        msgspec.convert(text, kind)
    except ValueError:
        may_fit = len(text) >= _UUID_DIGITS if kind is UUID else _DIGIT.search(text, 0, 100)
        return Fit.LOOSE if may_fit else Fit.NONE
    return Fit.COERCED
