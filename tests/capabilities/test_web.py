import gzip
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx
import pytest

from modhost._base.errors import CallError
from modhost._base.grants import Grants
from modhost._capabilities.nouns.http import Certificates, Web
from modhost_abi.limits import Limits
from support.probes import Rejected, until

pytestmark = pytest.mark.anyio

LIMITS = Limits(http_bytes=50_000)
GRANTS = Grants(http=["a.test", "b.test", "*.wild.test"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if "hang" in query:
            self.server.hanging.set()
            self.rfile.read()
            self.server.hung_up.set()
            return
        seen = {name.lower(): value for name, value in self.headers.items()}
        body = json.dumps({"method": self.command, "headers": seen, "body": sent}).encode()
        if "size" in query:
            body = b"x" * int(query["size"])
        if "hex" in query:
            body = bytes.fromhex(query["hex"])
        self.send_response(int(query.get("status", 200)))
        self.send_header("Set-Cookie", "id=1")
        if "charset" in query:
            self.send_header("Content-Type", f"text/plain; charset={query['charset']}")
        if "to" in query:
            self.send_header("Location", query["to"].replace("again", self.path))
        if "gzip" in query:
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(body)[: int(query["gzip"])]
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hanging, server.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module", params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def site(server):
    return f"http://a.test:{server.server_port}"


@pytest.fixture
def offline(monkeypatch):
    """Even a broken guard connects nowhere."""

    async def refuse(self, request):
        pytest.fail(f"tried to connect to {request.url}")

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", refuse)


async def loopback(host, port):
    return ["127.0.0.1"]


def fetch(url, grants=GRANTS, limits=LIMITS, resolver=loopback, **init):
    return Web(limits, anyio.to_thread.run_sync, Certificates(), resolver).fetch(
        {"url": url, "init": init}, grants
    )


async def seen(url, **init):
    return json.loads((await fetch(url, **init))["text"])


async def test_a_flood_of_headers_is_refused(offline):
    with pytest.raises(CallError, match="at most 256 headers"):
        await fetch("http://a.test/", headers={f"h{n}": "" for n in range(257)})


@pytest.mark.parametrize("js", [False, True])
async def test_a_mod_fetches_only_what_it_was_granted(session, probe, server, js):
    here = f"127.0.0.1:{server.server_port}"
    web = await probe(session, "http.fetch", grants=Grants(http=[here]), js=js)
    answer = await web("http.fetch", f"http://{here}/", {"method": "POST", "body": "é"})
    assert (answer["status"], json.loads(answer["text"])["body"]) == (200, "é")
    assert await web.code("http.fetch", f"http://{here}/?size=50001") == "limit"
    with serving() as other:
        there = f"http://127.0.0.1:{other.server_port}/"
        for url in (there, f"http://{here}/?status=302&to={there}"):
            with pytest.raises(Rejected, match="not a granted host"):
                await web("http.fetch", url)


async def test_a_cancelled_dispatch_hangs_up(session, probe, server):
    web = await probe(session, "http.fetch", grants=Grants(http=["127.0.0.1"]))
    async with anyio.create_task_group() as group:
        group.start_soon(web, "http.fetch", f"http://127.0.0.1:{server.server_port}/?hang=1")
        await until(server.hanging.is_set)
        group.cancel_scope.cancel()
    with anyio.fail_after(20):  # Sooner than the fetch's own timeout.
        await until(server.hung_up.is_set)


async def test_a_granted_host_is_fetched_by_its_own_name(site):
    answer = await fetch(f"{site}/?status=404", method="post", body="é", headers={"X-Key": "k"})
    assert (answer["status"], answer["ok"], answer["headers"]["set-cookie"]) == (404, False, "id=1")
    request = json.loads(answer["text"])
    assert (request["method"], request["body"], request["headers"]["x-key"]) == ("POST", "é", "k")
    assert request["headers"]["host"] == site.removeprefix("http://")


async def test_nothing_comes_from_the_environment_or_an_earlier_call(site, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("ALL_PROXY", "unusable://")
    web = Web(LIMITS, anyio.to_thread.run_sync, Certificates(), loopback)
    for _ in range(2):
        headers = json.loads((await web.fetch({"url": site}, GRANTS))["text"])["headers"]
        assert not {"cookie", "authorization"} & set(headers)


async def test_redirects_drop_credentials_only_across_origins(site):
    init = {"method": "POST", "body": "x", "headers": {"Authorization": "a", "X-Api-Key": "k"}}
    same = await seen(f"{site}/?status=307&to=/next", **init)
    assert (same["method"], same["body"], same["headers"]["authorization"]) == ("POST", "x", "a")
    other = await seen(f"{site}/?status=302&to={site.replace('a.test', 'b.test')}", **init)
    assert (other["method"], other["body"]) == ("GET", "")
    assert not {"authorization", "x-api-key"} & set(other["headers"])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("status=302&to=http://c.test:PORT", r'Grants\(http=\["c.test:\d+"\]\)'),
        ("status=302&to=http://x.wild.test:PORT", "not a public address"),
        ("status=302&to=ftp://a.test:PORT", "not an http"),
        ("status=302&to=again", "http_redirects"),
        ("size=50001", "http_bytes"),
        ("size=5000000", "http_bytes"),
        ("size=5000000&gzip=99999", "http_bytes"),
        ("size=5000&gzip=20", "cannot be read"),
    ],
)
async def test_answers_that_are_refused(site, server, query, message):
    with pytest.raises(CallError, match=message):
        await fetch(f"{site}/?{query}".replace("PORT", str(server.server_port)))


async def test_text_is_read_in_the_charset_that_it_declares(session, probe, server):
    address = f"127.0.0.1:{server.server_port}"
    web = await probe(session, "http.fetch", grants=Grants(http=[address]))
    for label, codec, text in (
        ("ISO-8859-1", "cp1252", "café “€5”"),
        ("windows-1251", "cp1251", "привет"),
        ('"Shift_JIS"', "cp932", "日本語"),
        ("utf-16", "utf-16", "café"),
        ("ISO-8859-1", "utf-8-sig", "café"),
        ("us-ascii", "utf-8", "café"),
        ("hex", "utf-8", "café"),
        ("unknown", "utf-8", "café"),
    ):
        url = f"http://{address}/?charset={label}&hex={text.encode(codec).hex()}"
        assert (await web("http.fetch", url))["text"] == text


async def test_an_answer_at_the_limit_is_read(site):
    for query in ("size=50000", "size=50000&gzip=99999"):
        assert (await fetch(f"{site}/?{query}"))["text"] == "x" * 50_000


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1"),
        *("fe80::1", "fc00::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
async def test_no_wildcard_covers_a_private_address(offline, address, anyio_backend):
    async def resolver(host, port):
        return [address]

    for host in ("x.test", f"[{address}]" if ":" in address else address):
        with pytest.raises(CallError, match="not a public address"):
            await fetch(f"http://{host}/", Grants(http=["*"]), resolver=resolver)


@pytest.mark.parametrize(
    ("url", "init", "message"),
    [
        ("http://c.test/", {}, "not a granted host"),
        ("http://a.test@c.test/", {}, "credentials"),
        ("http://a.test:99999/", {}, "not an http"),
        ("a.test", {}, "not an http"),
        ("http://a.test/", {"headers": {"X": "a\r\nY: b"}}, "character"),
        ("http://a.test/", {"headers": {"Host": "c.test"}}, "cannot be set"),
        ("http://a.test/", {"headers": {"Transfer-Encoding": "chunked"}}, "cannot be set"),
        ("http://a.test/", {"method": "GET / HTTP/1.1"}, "method"),
        ("http://a.test/", {"socketPath": "unused"}, "socketPath"),
        ("http://a.test/", {"auth": "handle"}, "auth"),
        ("http://a.test/", {"body": "x" * 50_001}, "http_bytes"),
        ("http://a.test/", {"body": {}}, "body"),
    ],
)
async def test_requests_that_are_refused(offline, url, init, message):
    with pytest.raises(CallError, match=message):
        await fetch(url, **init)


async def test_running_out_of_time_hangs_up(site, server):
    for http_ms in (300, 3_000):  # On a busy machine the first may end before it has been sent.
        with pytest.raises(CallError, match="http_ms"):
            await fetch(f"{site}/?hang=1", limits=Limits(http_ms=http_ms))
        if server.hung_up.wait(5):
            break
    assert server.hung_up.is_set()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
async def test_the_certificate_must_be_for_the_name(tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key "
        "-out cert -subj /CN=a.test -addext subjectAltName=DNS:a.test,IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    web = Web(LIMITS, anyio.to_thread.run_sync, Certificates(), loopback)
    with serving(tls) as server:
        assert (await web.fetch({"url": f"https://a.test:{server.server_port}"}, GRANTS))["ok"]
        with pytest.raises(CallError, match="certificate"):
            await web.fetch({"url": f"https://b.test:{server.server_port}"}, GRANTS)
