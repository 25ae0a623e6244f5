"""The `modhost` command. Each subcommand is the `command` of the module with its name."""

from importlib import import_module

import click

_COMMANDS = ("demo", "run", "new", "validate", "test", "dev", "mcp", "chaos", "bench", "prepare")


class _Commands(click.Group):
    """Imports a subcommand only when it is asked for, so that none pays for the others."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="modhost")
def main() -> None:
    """Run untrusted mods as middleware, each in its own WASM sandbox."""
