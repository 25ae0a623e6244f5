"""Starts the server on loopback: `python -m examples.server_agent --help`."""

import math
import socket
from contextlib import suppress

import uvicorn
from pydantic_settings import CliImplicitFlag

from .accounts import create_accounts
from .app import create_app
from .settings import Settings


class Options(Settings, cli_parse_args=True, cli_kebab_case=True, cli_hide_none_type=True):
    """Serve the agent. Each option is also an environment variable, such as AGENT_PORT."""

    create_only: CliImplicitFlag[bool] = False
    """Create the tenants, and exit. Running servers accept the new tokens at once."""


def serve(settings: Settings) -> None:
    listener = socket.create_server(("127.0.0.1", settings.port))
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(
        create_app(settings), timeout_graceful_shutdown=math.ceil(settings.drain_seconds)
    )
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):  # Raised again by uvicorn once it has drained.
        server.run([listener])
    if not server.started:
        raise SystemExit(1)


def main() -> None:
    try:
        options = Options()
        create_accounts(options.data, options.tenants)
        if not options.create_only:
            serve(options)
    except (ValueError, OSError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
