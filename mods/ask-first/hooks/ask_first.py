"""Asks a person before a shell command that destroys something.

A needless question costs little, so it looks only at which words appear together in a command.
The wait for the answer is not charged to the hook. With nobody to ask, the command is refused.
"""

import re

# The words that must all be there, and what such a command does.
_DANGERS = [
    (["rm", r"-[a-zA-Z]*[rR][a-zA-Z]*|--recursive"], "deletes folders"),
    (["find", "-delete"], "deletes files"),
    (["git", "reset", "--hard"], "discards uncommitted work"),
    (["git", "clean", r"-[a-zA-Z]*f[a-zA-Z]*|--force"], "deletes untracked files"),
    (["git", "branch", "-D"], "deletes a branch"),
    (["dd", "of=.*"], "overwrites a file or a disk"),
    ([r"mkfs(\.\w+)?|shred|wipefs"], "erases data"),
    (["docker|podman", "prune"], "deletes containers or volumes"),
    (["kubectl|helm", "delete|uninstall"], "deletes cluster resources"),
    (["terraform|tofu|pulumi", "-?destroy"], "destroys infrastructure"),
]
_PROGRAMS = re.compile("|".join(patterns[0] for patterns, _ in _DANGERS))
_COMPILED = [([*map(re.compile, patterns)], danger) for patterns, danger in _DANGERS]
_LONGEST_WORD = 200
_LONGEST_COMMAND = 5_000


def register(on):
    @on("tool.call", {"tool": "Bash"})
    async def confirm(api, e, next):
        command = e.get("command", "")
        if danger := danger_in(command):
            if len(command) > _LONGEST_COMMAND:
                return {"deny": f"This command {danger}, and is too long to review. Split it."}
            answer = await api.ui.ask(f"`{command}` {danger}. Run it?", ["Yes", "No"])
            if answer != "Yes":
                return {"deny": f"This command {danger}, and the person said no."}
        return await next(e)

    @confirm.catch
    async def unanswered(api, e, next):
        if next.called:
            return await next(e)  # Replays the result; the command does not run again.
        return {"deny": "This command needs a person's approval, and none was given."}


def danger_in(script):
    commands = re.split(r"[;&|\n]", script.replace("\\\n", ""))
    for command in filter(_PROGRAMS.search, commands):
        words = {word[:_LONGEST_WORD] for word in re.split(r"""[\s"'`()/\\]+""", command)}
        for patterns, danger in _COMPILED:
            if all(any(map(pattern.fullmatch, words)) for pattern in patterns):
                return danger
    return None
