"""`$.http.fetch`, to the granted hosts only.

Each hop is resolved here and sent to the very address that was checked, over a connection of its
own. httpx's transport is used without its client, which is where cookies, proxies and netrc live.
"""

import codecs
import ipaddress
import re
import socket
import ssl
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from encodings.aliases import aliases
from functools import cache, partial
from typing import Any

import anyio
import httpx
import msgspec

from modhost._base.errors import CallError
from modhost._base.grants import Grants, remedy
from modhost._base.pacing import InThread
from modhost._capabilities.arguments import shaped
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost_abi.limits import Limits
from modhost_abi.values import Value

Resolver = Callable[[str, int], Awaitable[Sequence[str]]]

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_FIELD_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
_REFUSED_HEADERS = ("transfer-encoding", "upgrade", "te", "trailer", "expect")
_OUR_HEADERS = ("host", "content-length", "connection", "accept-encoding")
# Any other header may hold a credential, whatever it is called.
_CROSS_ORIGIN_HEADERS = ("accept", "accept-language", "content-type", "user-agent")
_NEXT_ADDRESS_SECONDS = 3
_MOST_HEADERS = 256

_CHARSET = re.compile(r';\s*charset="?([-\w]{1,40})', re.ASCII | re.IGNORECASE)
_MARKS = {
    codecs.BOM_UTF8: "utf_8",
    codecs.BOM_UTF16_LE: "utf_16_le",
    codecs.BOM_UTF16_BE: "utf_16_be",
}
# A server must not choose just any codec: some give no text, and some take quadratic time.
_CODECS = {
    name: name
    for name in (
        *("utf_16_le", "utf_16_be", "koi8_r", "koi8_u", "mac_roman", "cp866", "cp932", "cp949"),
        *("euc_jp", "iso2022_jp", "gb18030", "big5"),
        *(f"cp{number}" for number in range(1250, 1259)),
        *(f"iso8859_{number}" for number in range(2, 17) if number != 12),
    )
} | {  # On the web, these labels stand for a larger set.
    "latin_1": "cp1252",
    "tis_620": "cp874",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "utf_16": "utf_16_le",
}

_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Older Pythons count the first as global. The second is Azure's link to the machine's host.
_ALSO_PRIVATE = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


class _Init(msgspec.Struct, rename="camel"):
    method: str | None = None
    headers: dict[str, str] | None = None
    body: str | None = None
    auth: Any = None
    socket_path: Any = None


class _Fetch(msgspec.Struct):
    url: str
    init: _Init | None = None


@dataclass(frozen=True)
class _Hop:
    method: str
    url: httpx.URL
    headers: dict[str, str]
    body: bytes

    @property
    def host(self) -> str:
        return self.url.raw_host.decode("ascii")

    @property
    def port(self) -> int:
        return self.url.port or _PORTS[self.url.scheme]


class Certificates:
    """One host's trusted authorities, which are slow to load."""

    def __init__(self) -> None:
        self._context: ssl.SSLContext | None = None

    async def context(self, in_thread: InThread) -> ssl.SSLContext:
        if self._context is None:
            loaded = await in_thread(httpx.create_ssl_context)
            self._context = self._context or loaded
        return self._context


class Web:
    """`in_thread` does the blocking work. Without a `resolver`, the system is asked."""

    def __init__(
        self,
        limits: Limits,
        in_thread: InThread,
        certificates: Certificates,
        resolver: Resolver | None = None,
    ) -> None:
        self._limits = limits
        self._in_thread = in_thread
        self._certificates = certificates
        self._resolve = resolver or partial(in_thread, _look_up)

    async def fetch(self, e: Mapping[str, Any], grants: Grants) -> dict[str, Any]:
        hop = _first_hop(shaped(e, _Fetch), self._limits)
        with anyio.move_on_after(self._limits.http_ms / 1000):
            return await self._follow(hop, grants)
        raise CallError(f"no answer within Limits.http_ms, {self._limits.http_ms:g} ms", "timeout")

    async def _follow(self, hop: _Hop, grants: Grants) -> dict[str, Any]:
        for _ in range(self._limits.http_redirects + 1):
            response, body = await self._exchange(hop, await self._addresses(hop, grants))
            if not _redirects(response):
                return {
                    "status": response.status_code,
                    "ok": response.is_success,
                    # Without `items`, each name would be a search of all the others.
                    "headers": dict(response.headers.items()),
                    "text": _text(body, response.headers.get("content-type", "")),
                }
            hop = _next_hop(hop, response)
        most = self._limits.http_redirects
        raise CallError(f"more than {most} redirects (Limits.http_redirects)", "limit")

    async def _addresses(self, hop: _Hop, grants: Grants) -> Sequence[str]:
        grant = _check_host(hop, grants)
        try:
            addresses: Sequence[str] = [str(ipaddress.ip_address(hop.host))]
        except ValueError:
            try:
                addresses = await self._resolve(hop.host, hop.port)
            except (OSError, UnicodeError):
                addresses = []
        if not addresses:
            raise CallError(f"{hop.host} could not be resolved", "network")
        if grants.allows_host(hop.host, hop.port, exactly=True):
            return addresses
        if not all(_is_public(address) for address in addresses):
            raise CallError(
                f"{hop.host} is not a public address, so no wildcard covers it; it needs {grant}"
            )
        return addresses

    async def _exchange(self, hop: _Hop, addresses: Sequence[str]) -> tuple[httpx.Response, bytes]:
        secure = hop.url.scheme == "https"
        tls = await self._certificates.context(self._in_thread) if secure else _trusting_nobody()
        # A pool would be keyed by address, and so lend one name's verified connection to another.
        transport = httpx.AsyncHTTPTransport(verify=tls)
        try:
            response = await _send(transport, hop, addresses)
            return response, b"" if _redirects(response) else await self._body(response)
        except httpx.HTTPError as error:
            raise CallError(f"{hop.host}: {_reason(error)}", "network") from None
        finally:
            with anyio.CancelScope(shield=True):
                await transport.aclose()

    async def _body(self, response: httpx.Response) -> bytes:
        body = bytearray()
        with anyio.CancelScope() as reading:
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > self._limits.http_bytes:
                    # Leaving the loop would strand the library's nested generators.
                    reading.cancel()
        _check_size("response", len(body), self._limits)
        coding = response.headers.get("content-encoding", "").lower()
        if not body or coding in ("", "identity"):
            return bytes(body)
        # httpx would inflate each chunk whole, however large it came out.
        inflater, most = zlib.decompressobj(zlib.MAX_WBITS | 32), self._limits.http_bytes
        try:
            inflated: bytes = await self._in_thread(inflater.decompress, body, most + 1)
        except zlib.error:
            inflated = b""
        _check_size("response", len(inflated), self._limits)
        if coding not in ("gzip", "deflate") or not inflater.eof or inflater.unused_data:
            raise CallError(f"the response's encoding, {coding!r:.40}, cannot be read", "network")
        return inflated


def _text(body: bytes, content_type: str) -> str:
    """By its byte-order mark, or else its charset, or else as UTF-8."""
    for mark, codec in _MARKS.items():
        if body.startswith(mark):
            return body[len(mark) :].decode(codec, "replace")
    found = _CHARSET.search(content_type)
    label = found[1].lower().replace("-", "_") if found else ""
    return body.decode(_CODECS.get(aliases.get(label, label), "utf_8"), "replace")


def _check_host(hop: _Hop, grants: Grants) -> str:
    """Returns the grant that names this host exactly."""
    grant = remedy("http.fetch", scope=hop.url.netloc.decode("ascii"))
    if not grants.allows_host(hop.host, hop.port):
        raise CallError(f"{hop.host} is not a granted host; it needs {grant}")
    return grant


def _look_up(host: str, port: int) -> list[str]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@cache
def _trusting_nobody() -> ssl.SSLContext:
    """For plain HTTP, where loading the certificates would be wasted."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return _is_public(str(ipaddress.IPv4Address(address.packed[-4:])))
        if address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo:
            return False
    special = address.is_multicast or any(address in network for network in _ALSO_PRIVATE)
    return address.is_global and not special


async def _send(
    transport: httpx.AsyncHTTPTransport, hop: _Hop, addresses: Sequence[str]
) -> httpx.Response:
    address, *others = addresses
    headers = {"accept": "*/*", "user-agent": "modhost", **hop.headers}
    headers |= {"host": hop.url.netloc.decode("ascii"), "accept-encoding": "gzip"}
    request = httpx.Request(
        hop.method,
        hop.url.copy_with(host=address),
        headers=httpx.Headers(headers, encoding="latin-1"),
        content=hop.body,
        extensions={
            "sni_hostname": hop.host.removesuffix("."),
            "timeout": {"connect": _NEXT_ADDRESS_SECONDS if others else None},
        },
    )
    try:
        return await transport.handle_async_request(request)
    except (httpx.ConnectError, httpx.ConnectTimeout):
        if not others:
            raise
    return await _send(transport, hop, others)


def _reason(error: Exception) -> str:
    """The library's own text may name addresses that the mod has no business knowing."""
    if not isinstance(error, httpx.ConnectError):
        return "the connection broke, or the answer was not HTTP"
    cause: BaseException | None = error
    while cause:
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            return "its certificate could not be verified"
        cause = cause.__cause__ or cause.__context__
    return "could not connect"


def _check_size(what: str, size: int, limits: Limits) -> None:
    if size > limits.http_bytes:
        most = limits.http_bytes
        raise CallError(f"the {what} is over Limits.http_bytes, {most:,} bytes", "limit")


def _parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        url = base.join(text) if base else httpx.URL(text)
        sound = url.scheme in _PORTS and url.host and (url.port is None or 0 < url.port < 65536)
    except (httpx.InvalidURL, ValueError):
        sound = False
    if not sound:
        raise CallError(f"{text!r:.200} is not an http or https URL", "invalid")
    if url.userinfo:
        raise CallError("a URL cannot hold credentials; send an Authorization header", "invalid")
    return url


def _first_hop(call: _Fetch, limits: Limits) -> _Hop:
    init = call.init or _Init()
    if init.socket_path is not None or init.auth is not None:
        raise CallError("this host does not allow socketPath or auth")
    url = _parse_url(call.url)
    method = init.method or "GET"
    if not _TOKEN.fullmatch(method) or method.upper() in ("CONNECT", "TRACE"):
        raise CallError(f"the method {method!r:.40} is not allowed", "invalid")
    given = init.headers or {}
    if len(given) > _MOST_HEADERS:
        raise CallError(f"a request can have at most {_MOST_HEADERS} headers", "limit")
    body = (init.body or "").encode()
    _check_size("request", len(body) + sum(len(k) + len(v) for k, v in given.items()), limits)
    for name, value in given.items():
        _check_header(name, value, url)
    headers = {k.lower(): v.strip(" \t") for k, v in given.items() if k.lower() not in _OUR_HEADERS}
    return _Hop(method.upper(), url, headers, body)


def _check_header(name: str, value: str, url: httpx.URL) -> None:
    if not (_TOKEN.fullmatch(name) and _FIELD_VALUE.fullmatch(value)):
        raise CallError(f"the header {name!r:.80} holds a character that it cannot", "invalid")
    forged = name.lower() == "host" and value.lower() != url.netloc.decode("ascii")
    if forged or name.lower() in _REFUSED_HEADERS:
        raise CallError(f"the header {name!r} cannot be set")


def _redirects(response: httpx.Response) -> bool:
    return response.status_code in _REDIRECTS and "location" in response.headers


def _next_hop(hop: _Hop, response: httpx.Response) -> _Hop:
    url = _parse_url(response.headers["location"], hop.url)
    headers = hop.headers
    if (url.scheme, url.netloc) != (hop.url.scheme, hop.url.netloc):
        headers = {name: value for name, value in headers.items() if name in _CROSS_ORIGIN_HEADERS}
    status = response.status_code
    if (status == 303 and hop.method != "HEAD") or (status < 303 and hop.method == "POST"):
        kept = {name: value for name, value in headers.items() if not name.startswith("content-")}
        return _Hop("GET", url, kept, b"")
    return _Hop(hop.method, url, headers, hop.body)


async def _fetch(context: Context, call: ApiCall, e: Fields) -> Value | None:
    web = Web(context.limits, context.share.in_thread, context.per_host(Certificates))
    async with context.share.fetching():
        return context.value(await web.fetch(e, context.grants))


def _check_scope(context: Context, e: Fields) -> None:
    _check_host(_first_hop(shaped(e, _Fetch), context.limits), context.grants)


# httpx imports half of itself with its first transport, and this module is imported in a thread.
httpx.AsyncHTTPTransport(verify=_trusting_nobody())

CAPABILITIES = {"fetch": Capability(_fetch, sealed=True, check_scope=_check_scope)}
