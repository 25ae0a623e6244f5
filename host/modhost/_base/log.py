"""The host's logger. It is the embedder who configures structlog."""

import sys
from typing import Any


class _Log:
    def __getattr__(self, level: str) -> Any:
        import structlog  # It takes as long as a worker takes to start, so the two overlap.

        if structlog.is_configured():
            return getattr(structlog.get_logger("modhost"), level)
        # Its own default is standard output, which may be the embedder's data or protocol.
        return getattr(structlog.wrap_logger(structlog.PrintLogger(sys.stderr)), level)


log = _Log()
