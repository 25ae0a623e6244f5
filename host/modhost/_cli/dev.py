"""`modhost dev`: a terminal playground for mod authors."""

import sys

import anyio
import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.patch_stdout import patch_stdout

from modhost._cli.common import LoadOptions, mod_options
from modhost._cli.playground import Playground


@click.command()
@mod_options
def command(setup: LoadOptions) -> None:
    """Try mods by hand, reloading them on save.

    Raise events and /commands, answer questions, use drawings, and see each dispatch's trace.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError("this needs a terminal; from a script, use `modhost run`")
    anyio.run(_play, Playground(setup))


async def _play(playground: Playground) -> None:
    prompt: PromptSession[str] = PromptSession(
        lambda: "answer> " if playground.asked else "mod> ",
        completer=WordCompleter(playground.words, sentence=True),
        complete_while_typing=False,
    )
    with patch_stdout(raw=True):
        async with playground.host, playground.open(), anyio.create_task_group() as group:
            # Work runs beside the prompt, which must stay free to answer its questions.
            group.start_soon(playground.load)
            while (line := await _read(prompt)) != ":quit":
                if playground.asked:
                    playground.answer(line)
                elif line:
                    group.start_soon(playground.perform, line)
            group.cancel_scope.cancel()


async def _read(prompt: PromptSession[str]) -> str:
    try:
        return (await prompt.prompt_async()).strip()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        return ":quit"
