"""`modhost mcp`: mods in front of a stdio MCP server."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio
import click

from modhost._api.session import Session
from modhost._cli.common import (
    TENANT,
    Setup,
    mod_options,
    plain_errors,
    say,
    show_notice,
)
from modhost.integrations._mcp.pipes import Peer
from modhost.integrations._mcp.proxy import Proxy

_GRACE_SECONDS = 1
_LAST_ANSWERS_SECONDS = 30


class _Command(click.Command):
    """click drops `--`, which here tells the mods from the server's command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["server"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- SERVER COMMAND"]


@click.command("mcp", cls=_Command)
@mod_options
def command(setup: Setup) -> None:
    """Put mods in front of a stdio MCP server.

    Every tool call goes through the mods, and all else passes through. The server gets this
    command's environment, folder and stderr.
    """
    if not (server := click.get_current_context().meta["server"]):
        raise click.UsageError("give the server's command after --, as in: -- python server.py")
    # From here on, whatever else prints to stdout reaches stderr.
    client = Peer(sys.stdin.fileno(), os.dup(sys.stdout.fileno()))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with plain_errors():
        status = anyio.run(_run, setup, server, client)
    sys.exit(status if status >= 0 else 128 - status)


async def _run(setup: Setup, server: Sequence[str], client: Peer) -> int:
    with subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None and process.stdout is not None
        upstream = Peer(process.stdout.fileno(), process.stdin.fileno())
        proxy = Proxy(client, upstream, partial(say, err=True))
        try:
            async with (
                setup.host(one_wall=None) as host,
                host.session(TENANT, ask=proxy.questions.ask, on_notice=show_notice) as session,
            ):
                await setup.load(session)
                await _relay(proxy, session)
        finally:
            status = _stop(process)
    return status


async def _relay(proxy: Proxy, session: Session) -> None:
    """Until either side hangs up, or this process is told to end."""

    async def from_client() -> None:
        await proxy.serve_client(session, group)
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
            while proxy.calls or proxy.relayed:
                await anyio.sleep(0.01)
        group.cancel_scope.cancel()

    async def from_server() -> None:
        await proxy.serve_server(session)
        with anyio.move_on_after(_GRACE_SECONDS):  # Its last results may still be with the mods.
            while proxy.calls:
                await anyio.sleep(0.01)
        group.cancel_scope.cancel()

    try:
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            async with anyio.create_task_group() as group:
                group.start_soon(from_client)
                group.start_soon(from_server)
                await anext(signals)
                group.cancel_scope.cancel()
    except* BrokenPipeError:
        pass


def _stop(process: "subprocess.Popen[bytes]") -> int:
    """Close the server's input, then signal it. Its status counts only if it ended by itself."""
    assert process.stdin is not None
    process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        return process.wait(_GRACE_SECONDS)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    process.kill()
    return 0
