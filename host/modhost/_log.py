"""The host's logger. It is the embedder who configures structlog."""

from functools import cached_property
from typing import Any


class _Log:
    """structlog takes as long to import as a worker takes to start, so the two overlap."""

    @cached_property
    def logger(self) -> Any:
        import structlog

        return structlog.get_logger("modhost")

    def __getattr__(self, level: str) -> Any:
        return getattr(self.logger, level)


log = _Log()
