"""A server may read several spellings of a URI as one, so mods are shown one spelling for all."""

import re
from urllib.parse import quote, unquote_to_bytes

_RESERVED = ":/[]@!$&'()*+,;=\\"
_CASELESS = re.compile(r"(?i)(https?|wss?|ftp|file)://([^/@]*@)?([^/]*)|[a-z][a-z0-9+.-]*:")
_QUERY = re.compile(r"[?#].*|\Z", re.DOTALL)
# Parsers differ on these: some resolve or drop them, and some take them as they are.
_DOT_SEGMENT = re.compile(r"[:/\\]\.\.?([/\\]|\Z)")
_DROPPED = re.compile(r"[\x00-\x1f]|\A | \Z")


def shown(uri: str) -> dict[str, str]:
    """`uri` has only the escapes that it needs, and what has no case in lower case. The query and
    the fragment lie apart, since a server may ignore them."""
    query = match[0] if (match := _QUERY.search(uri)) else ""
    path = unquote_to_bytes(uri.removesuffix(query).encode(errors="surrogatepass"))
    uri = quote(path, safe=_RESERVED)
    if start := _CASELESS.match(uri):
        scheme, user, host = start.groups("")
        head = f"{scheme.lower()}://{user}{host.lower()}" if scheme else start[0].lower()
        uri = head + uri[start.end() :]
    return {"uri": uri} | ({"query": query} if query else {})


def is_clear(uri: str) -> bool:
    """Whether every server will take it for the resource that `shown` names."""
    return not (_DROPPED.search(uri) or _DOT_SEGMENT.search(shown(uri)["uri"]))


def to_send(written: str, judged: dict[str, str]) -> str | None:
    """The client's own spelling, unless mods rewrote it. None if a server could read anything
    other than what the guards have judged."""
    if judged != shown(written):
        written = judged["uri"] + judged.get("query", "")
    return written if is_clear(written) and shown(written) == judged else None
