"""The host's logger. It is the embedder who configures structlog.

Until then only warnings and errors are written, to stderr. structlog is left alone: its default is
standard output, which may be the embedder's protocol, and importing it would stall the event loop.
"""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

_SHOWN_BY_DEFAULT = frozenset({"warning", "error", "exception", "critical"})


class _Log:
    def __getattr__(self, level: str) -> Callable[..., Any]:
        # Nobody can have configured structlog without importing it.
        structlog = sys.modules.get("structlog")
        if structlog and hasattr(structlog, "is_configured") and structlog.is_configured():
            if level == "info" and structlog.get_config()["wrapper_class"] in _above_info():
                return _drop  # Every load logs, and a logger is slow to make.
            write: Callable[..., Any] = getattr(structlog.get_logger("modhost"), level)
            return write
        return partial(_print, level) if level in _SHOWN_BY_DEFAULT else _drop


@cache
def _above_info() -> set[type]:
    make = sys.modules["structlog"].make_filtering_bound_logger
    return {make(level) for level in (30, 40, 50)}  # `logging.WARNING` and up.


def _drop(event: str = "", /, **fields: object) -> None:
    pass


def _print(level: str, event: str, /, **fields: object) -> None:
    details = "".join(f" {name}={value!r}" for name, value in fields.items())
    if level == "exception":
        level, details = "error", f"{details}\n{traceback.format_exc().rstrip()}"
    with suppress(OSError, ValueError, AttributeError):  # stderr may be closed, or None.
        sys.stderr.write(f"{time.strftime('%F %T')} modhost [{level}] {event}{details}\n")


log = _Log()
