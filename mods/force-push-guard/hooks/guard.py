"""Refuses force pushes, and keeps tools away from .env files.

It catches an agent's slips. A script or an alias can hide a command from any reader of its text,
so protect the branch on the server too.
"""

import itertools
import re

import shell

FORCE_PUSH = "A force push rewrites shared history. Push to a new branch instead."
ENV_FILE = ".env files hold secrets. Use .env.example instead."

_ENV_NAME = re.compile(r"\.env(\*|\.(?!(example|sample|template)$).+)?", re.IGNORECASE)
_GIT_OPTIONS_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
# In `-of`, the f is the value of -o.
_SHORT_FORCE = re.compile(r"-[a-np-z46]*f")


def register(on, options):
    @on("tool.call")
    async def guard(api, e, next):
        paths = (e.get("file_path"), e.get("path"), e.get("notebook_path"))
        if any(isinstance(path, str) and is_env_file(path) for path in paths):
            return {"deny": ENV_FILE}
        command = e.get("command")
        if isinstance(command, str) and (why := objection(command, options["allow_lease"])):
            return {"deny": why}
        return await next(e)


def objection(script, allow_lease):
    unquoted = re.sub(r"""\\\n|["'\\]""", "", script).lower()
    if "push" not in unquoted and ".env" not in unquoted:
        return None  # Most commands need no parsing.
    for words in shell.commands(script):
        if any(forces(argument, allow_lease) for argument in push_arguments(words)):
            return FORCE_PUSH
        if any(map(is_env_file, file_arguments(words))):
            return ENV_FILE
    return None


def push_arguments(words):
    """What follows `git push`, if that is what the command runs."""
    rest = iter(words)
    candidates = rest if shell.is_wrapper(words) else [next(rest)]
    if "git" not in map(shell.program, candidates):
        return []
    for word in rest:
        if word in _GIT_OPTIONS_WITH_A_VALUE:
            next(rest, None)
        elif not word.startswith("-"):
            return list(rest) if word == "push" else []
    return []


def forces(argument, allow_lease):
    if argument.startswith("--force-w"):  # git accepts any unambiguous start of an option.
        return not allow_lease
    return (
        argument == "--force" or argument.startswith(("+", "--m")) or _SHORT_FORCE.match(argument)
    )


def file_arguments(words):
    """`echo .env >> .gitignore` only prints the name."""
    if words[0] in ("echo", "printf"):
        return [word for before, word in itertools.pairwise(words) if ">" in before]
    return words


def is_env_file(path):
    return _ENV_NAME.fullmatch(re.split(r"[/\\=:@]", path)[-1]) is not None
