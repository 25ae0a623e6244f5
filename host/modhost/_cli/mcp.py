"""`modhost mcp`: mods in front of a stdio MCP server."""

import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import get_args

import anyio
import click

from modhost._api.session import Session
from modhost._base.records import JsonText, Notice
from modhost._cli.common import (
    TENANT,
    LoadOptions,
    mod_options,
    say,
    show_notice,
)
from modhost.integrations._mcp.pipes import Peer
from modhost.integrations._mcp.proxy import Proxy
from modhost.integrations._mcp.serving import EVENTS

_GRACE_SECONDS = 0.8  # Twice this is under the two seconds that clients give a server to end.
_LAST_ANSWERS_SECONDS = 30  # For the server, once the client has sent its last request.
_LAST_RESULTS_SECONDS = 5  # For the mods, once the server has ended.
_POLL_SECONDS = 0.01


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
@click.option(
    "--json-text",
    type=click.Choice(get_args(JsonText)),
    default="deny",
    show_default=True,
    help="For JSON text in an argument that may be a text or a value: `parse` if the server does, "
    "as the Python MCP SDK, or `keep` if it does not.",
)
def command(setup: LoadOptions, json_text: JsonText) -> None:
    """Put mods in front of a stdio MCP server.

    Tools, resources and prompts go through the mods, and all else passes through. The server gets
    this command's environment, folder and stderr.
    """
    if not (server := click.get_current_context().meta["server"]):
        raise click.UsageError("give the server's command after --, as in: -- python server.py")
    # From here on, whatever else prints to stdout reaches stderr.
    client = Peer(sys.stdin.fileno(), os.dup(sys.stdout.fileno()))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    status = anyio.run(_run, partial(_serve, setup, json_text, client), server)
    sys.exit(status if status >= 0 else 128 - status)


async def _run(proxy: Callable[["_Server"], Awaitable[None]], server: Sequence[str]) -> int:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGHUP, signal.SIGINT) as signals:
        process = _Server(server)
        try:
            async with anyio.create_task_group() as group:

                async def serve() -> None:
                    await proxy(process)
                    group.cancel_scope.cancel()

                group.start_soon(serve)
                await anext(signals)
                group.cancel_scope.cancel()
        finally:
            status = await process.stop()
    return status


async def _serve(setup: LoadOptions, json_text: JsonText, client: Peer, server: "_Server") -> None:
    proxy = Proxy(client, server.peer, partial(say, err=True))

    def on_notice(notice: Notice) -> None:
        if notice.kind == "invalidate" and notice.text.startswith("tool."):
            proxy.changes.note()
        show_notice(notice)

    async with (
        setup.host(one_wall=None, on_status=lambda _: proxy.changes.note()) as host,
        host.session(
            TENANT,
            ask=proxy.questions.ask,
            on_notice=on_notice,
            raises=EVENTS,
            mcp_json_text=json_text,
        ) as session,
    ):
        try:
            await setup.load(session)
            await _relay(proxy, session)
        except* BrokenPipeError:
            pass
        finally:
            await server.stop()  # Before the mods, since a client soon kills a proxy that lingers.


async def _relay(proxy: Proxy, session: Session) -> None:
    """Until either side hangs up."""

    async def from_client() -> None:
        await proxy.serve_client(session, group)
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
            while proxy.is_busy:
                await anyio.sleep(_POLL_SECONDS)
        group.cancel_scope.cancel()

    async def from_server() -> None:
        await proxy.serve_server(session, group)
        with anyio.move_on_after(_LAST_RESULTS_SECONDS):
            while proxy.is_busy:
                await proxy.fail_all()
                await anyio.sleep(_POLL_SECONDS)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(from_client)
        group.start_soon(from_server)
        group.start_soon(proxy.changes.announce)


class _Server:
    """It leads a process group, since a launcher such as npx leaves the real server running."""

    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input = self._process.stdin
        self.peer = Peer(self._process.stdout.fileno(), self._input.fileno(), may_close=True)
        self._status: int | None = None

    async def stop(self) -> int:
        """Close its input, then signal the group. A status counts only if it ended by itself."""
        if self._status is None:
            with anyio.CancelScope(shield=True):
                self._input.close()
                await self._wait_for_group()
                self._status = self._process.poll() or 0
                self._signal(signal.SIGTERM)
                await self._wait_for_group()
                self._signal(signal.SIGKILL)
        return self._status or 0

    async def _wait_for_group(self) -> None:
        with anyio.move_on_after(_GRACE_SECONDS):
            while self._process.poll() is None or self._signal(0):
                await anyio.sleep(_POLL_SECONDS)

    def _signal(self, number: int) -> bool:
        """Whether any process was left to get it."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
            return True
        return False
