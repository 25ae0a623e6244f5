"""Splits a shell script into simple commands, each a list of words."""

import itertools
import posixpath
import re
import shlex

_SEPARATORS = ";&|()`\n"
_REDIRECTION = re.compile(r"&?[<>]+[&|]?")
_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_PREFIX = re.compile(r"\w+=.*|[!{]|if|then|elif|else|while|until|do", re.DOTALL)
# These run their arguments, either as they stand or as a script.
_WRAPPERS = {
    *("sudo", "doas", "env", "command", "exec", "nohup", "nice", "time", "timeout", "xargs"),
    *("sh", "bash", "zsh", "dash", "eval", "ssh", "watch"),
}


def commands(script):
    """Every command that the script plainly runs, also inside `$(...)` and `bash -c`."""
    tokens = _tokens(_COMMENT_LINE.sub("", script).replace("\\\n", ""))
    for is_separator, group in itertools.groupby(tokens, _separates):
        words = [] if is_separator else list(itertools.dropwhile(_PREFIX.fullmatch, group))
        if not words:
            continue
        yield words
        for word in words:
            runs = is_wrapper(words) and " " in word
            if (runs or "$(" in word or "`" in word) and word != script:
                yield from commands(word)


def program(word):
    return posixpath.basename(word)


def is_wrapper(words):
    return program(words[0]) in _WRAPPERS


def _tokens(script):
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_SEPARATORS + "<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return list(lexer)
    except ValueError:
        # An odd quote, as in a here-document. Reading quoted text as commands is the safe side.
        return _tokens(re.sub(r"""["'\\]""", "", script))


def _separates(token):
    """Punctuation ends a command, unless it is a redirection such as `>` or `>&`."""
    return bool(token) and not token.strip(_SEPARATORS + "<>") and not _REDIRECTION.fullmatch(token)
