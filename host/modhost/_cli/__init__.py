"""The `modhost` command. Each subcommand is the `command` of the module with its name."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from modhost._cli.common import configure_logging, plain_errors

_COMMANDS = (
    *("demo", "run", "new", "types", "validate", "test", "dev", "pack"),
    *("tenant", "mcp", "chaos", "bench", "prepare"),
)


class _Commands(click.Group):
    """Imports a subcommand only when it is asked for, so that none pays for the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        with plain_errors():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="modhost")
@click.option("-v", "--verbose", count=True, help="Log what the host does, to stderr.")
def main(verbose: int) -> None:
    """Run untrusted mods as middleware, each in its own WASM sandbox."""
    configure_logging(verbose)
    # Whatever the locale, as for stdin: results are JSON, and a mod may write any character.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
