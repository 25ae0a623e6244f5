"""Hides keys, tokens and passwords in prompts, results, MCP messages and the model's replies.

It knows secrets by their form or by their name, so it misses one that has neither. It leaves the
arguments of tool calls alone, since a tool may need them. If it fails, the host withholds the whole
result.
"""

import re

from modhost.types import hold_back

HIDDEN = "[redacted]"

_NAME = r"(?:password|passwd|secret|token|(?:api|access|private|secret)[_-]?key)"
_SECRET_FIELD = re.compile(rf"{_NAME}$|^authorization$", re.IGNORECASE)
_START = r"(?<!(?<!\\)\w)"  # Of a word, which in JSON text may follow an escape such as \n.

# Each pattern starts at a fixed word, and then either consumes what it scans or scans a bounded
# stretch, so the time is linear in the text. Group 1 is kept.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"()-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r"(?s:.*?)(?:-----END [A-Z ]+-----|\Z)",
        rf"(){_START}(?:AKIA|ASIA)[0-9A-Z]{{16}}\b",
        rf"(){_START}(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|AIza)[\w-]{{20,}}",
        r"()(?<!(?<!\\)[\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
        rf"(?i){_START}(bearer |authorization: basic )[\w.~+/=-]{{16,}}",
        r"(://[^\s:/@]{0,100}+:)[^\s/@]{1,200}+(?=@)",
        # A quoted value, or an unquoted one as .env files and query strings write it.
        rf"""(?i)({_NAME}["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}(["']))(?:\\.|(?!\2)[^\n])+""",
        rf"""(?i)({_NAME}=)[^\s"'&=][^\s"'&]*""",
    )
]

# Of those patterns, only these can have a stop in them before enough has come to match.
_BEGUN = re.compile(r"eyJ|://|(?i:bearer|basic) ")
_STOPS = tuple(".!?\u3002\uff01\uff1f")

# Base64 can spell the start of a key by chance, and to hide that would break the file.
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}")
_DATA_URL = re.compile(r"(;base64,[A-Za-z0-9+/]++={0,2})")
_BINARY_FIELDS = ("blob", "base64")
_MEDIA_FIELDS = ("mimeType", "mime_type", "media_type")
_LONGEST_KEY = 256


def register(on):
    @on("tool.call")
    @on("history.result")
    @on("mcp.*")
    async def redact(api, e, next):
        return redacted(await next(e))

    @on("prompt.submit")
    async def redact_prompt(api, e, next):
        return await next({**e, "text": redacted(e["text"])})

    @on("turn.step")
    async def redact_reply(api, e, next):
        async for chunk in hold_back(next(e), redacted, finished=_is_finished):
            yield chunk


def redacted(value, field="", binary=False):
    """A copy of a JSON value, at every depth without its secrets."""
    if isinstance(value, dict):
        media = any(not str(value.get(name, "text/")).startswith("text/") for name in _MEDIA_FIELDS)
        return {
            key: redacted(item, key, key in _BINARY_FIELDS or (media and key == "data"))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redacted(item, field) for item in value]
    if not (value and isinstance(value, str)):
        return value
    if _SECRET_FIELD.search(field):
        return HIDDEN
    if (binary or len(value) > _LONGEST_KEY) and _BASE64.fullmatch(value):
        return value
    parts = _DATA_URL.split(value)
    parts[::2] = map(_without_secrets, parts[::2])
    return "".join(parts)


def _is_finished(thought):
    last_words = " ".join(thought.rsplit(None, 2)[-2:])
    return last_words.endswith(_STOPS) and not _BEGUN.search(last_words)


def _without_secrets(text):
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text
