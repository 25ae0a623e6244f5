"""Starts the server on loopback: `python -m examples.server_agent --help`."""

import math
import socket
from contextlib import suppress

import uvicorn

from .accounts import create_accounts
from .app import create_app
from .settings import Settings


class Options(Settings, cli_parse_args=True, cli_kebab_case=True, cli_hide_none_type=True):
    """Serve the agent. Each option is also an environment variable, such as AGENT_PORT."""


def main() -> None:
    try:
        settings = Options()
        listener = socket.create_server(("127.0.0.1", settings.port))
        create_accounts(settings.data, settings.tenants)
    except (ValueError, OSError) as error:
        raise SystemExit(str(error)) from None
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(
        create_app(settings), timeout_graceful_shutdown=math.ceil(settings.drain_seconds)
    )
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):  # Raised again by uvicorn once it has drained.
        server.run([listener])
    if not server.started:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
