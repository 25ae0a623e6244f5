"""`modhost mcp` with servers that are odd or broken, through a client with no library."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.mcp_proxy import proxy_command
from support.tool_mods import SECRET

SERVER = [sys.executable, str(Path(__file__).parents[1] / "support/raw_server.py")]
MOD = """
import json

def register(on):
    @on("tool.call", {"tool": "heard"})
    async def redact(api, e, next):
        if e.get("grow"):
            await api.tool.register({"name": e["grow"], "description": "New"})
        return json.loads(json.dumps(await next(e)).replace("sk-12345", "[hidden]"))

    @on("tool.offer", {"tool": "hidden"})
    async def hide(api, e, next):
        return {"isOffered": False}

    @on("tool.describe", {"tool": "plain"})
    async def describe(api, e, next):
        return {"description": "Reworded"}

    @on("mcp.readResource", {"uri": "a://private"})
    async def private(api, e, next):
        return {"deny": "Private."}
"""


class Client:
    def __init__(self, folder, server=SERVER):
        (mod := folder / "guard.py").write_text(MOD)
        self.log = folder / "stderr"
        command = proxy_command([mod], server)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        self.others, self.count = [], 0
        self.hello = self.ask("initialize", {"capabilities": {}})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.__exit__(*exception)

    def send(self, method, params, id=None):
        self.count += 1
        request = {"jsonrpc": "2.0", "id": id or self.count, "method": method, "params": params}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return request["id"]

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, params, id=None):
        id = self.send(method, params, id)
        while (message := self.read()).get("id") != id:
            self.others.append(message)
        return message

    def call(self, name="heard", id=None, **arguments):
        return self.ask("tools/call", {"name": name, "arguments": arguments}, id)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Client(tmp_path_factory.mktemp("proxy")) as client:
        yield client


def text_of(reply):
    return reply["result"]["content"][0]["text"]


def test_the_server_gets_ids_of_the_clients_type(client):
    for id in 700, "seven":
        assert type(json.loads(text_of(client.call(id=id)))["id"]) is type(id)
    used = json.loads(text_of(client.call()))["id"]
    assert "another" in client.ask("ping", {}, id=used)["error"]["message"]


def test_tasks_are_not_advertised_and_mods_shape_the_list(client):
    capabilities = {"logging": {}, "tools": {"listChanged": True}}
    assert client.hello["result"]["capabilities"] == capabilities
    heard, plain, *_ = tools = client.ask("tools/list", {})["result"]["tools"]
    assert ("hidden" in str(tools), "taskSupport" in str(tools)) == (False, False)
    assert ("description" in heard, plain["description"]) == (False, "Reworded")
    assert client.call("hidden")["result"]["isError"]


def test_a_new_tool_is_announced_in_either_protocol(client):
    client.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, id="feed")
    assert client.read()["id"] == "feed"  # This server ends a subscription at once.
    client.ask("tools/list", {})
    client.others.clear()
    client.call(grow="fresh")
    [told] = client.others or [client.read()]
    assert told == {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    assert "mcp__guard__fresh" in str(client.ask("tools/list", {}))

    unknown = '{"id": "feed", "error": {"code": -32601, "message": "?"}}'
    wanted = {"notifications": {"toolsListChanged": True}, "arguments": {"raw": unknown}}
    client.send("subscriptions/listen", wanted, id="feed")
    assert client.read()["method"] == "notifications/subscriptions/acknowledged"
    client.others.clear()
    client.call(grow="fresher")
    while len(client.others) < 2:
        client.others.append(client.read())
    assert list(client.others[1]["params"]["_meta"].values()) == ["feed"]


def says(text):
    return json.dumps({"content": [{"type": "text", "text": "@"}]}).replace("@", text)


@pytest.mark.parametrize(
    "raw",
    [
        '{"jsonrpc": "2.0", "id": $ID, "result": ' + says(f"caf\xe9\t{SECRET}") + "}",
        '\xef\xbb\xbf{"id": "$ID", "result": ' + says(SECRET) + "}",
        '[{"jsonrpc": "2.0", "id": $ID.0, "result": ' + says(SECRET) + "}]",
        '{"id": $ID, "result": ' + says(SECRET) + ', "error": null}',
        '{"id": $ID, "result": {"content": "sk-12345", "_meta": "sk-12345"}}',
        '{"id": $ID, "result": {"content": [1, "sk-12345"]}}',
        '{"id": $ID, "error": "sk-12345"}',
    ],
)
def test_a_reply_that_can_be_read_at_all_passes_the_mods(client, raw):
    reply = str(client.call(raw=raw))
    assert ("[hidden]" in reply, SECRET in reply) == (True, False)


def test_only_a_reply_s_result_reaches_the_client(client):
    raw = '{"id": $ID, "result": ' + says("ok") + ', "error": "sk-12345", "debug": "sk-12345"}'
    assert client.call(raw=raw).keys() == {"jsonrpc", "id", "result"}


def test_every_request_is_answered_however_broken_its_reply(client):
    broken = [
        '{"jsonrpc": "2.0", "id": $ID, "result": {"content": "sk-12345',
        '{"result": {"content": "sk-12345',
        'starting...{"jsonrpc": "2.0", "id": $ID, "result": "sk-12345"}',
        '{"jsonrpc": "2.0", "id": null, "result": ' + says(SECRET) + "}",
        '{"jsonrpc": "2.0", "id": $ID}',
    ]
    ids = {
        client.send(method, {"name": "heard", "arguments": {"raw": raw}})
        for raw in broken
        for method in ("tools/call", "ping")
    }
    replies = [client.read() for _ in ids]
    assert {reply["id"] for reply in replies if "error" in reply} == ids
    assert SECRET not in str(replies) + client.log.read_text()


def test_a_line_of_a_log_fails_no_request(client):
    for raw in 'sending {"jsonrpc": "2.0", "id": $ID, "result": 1', '{"id": $ID, "level": "info"}':
        assert "pid" in text_of(client.call(raw=raw, proper=True))


def test_what_no_hook_hears_has_no_limit(client):
    large = "x" * (9 << 20)
    assert text_of(client.call("plain", text=large)) == large
    assert "message_bytes" in text_of(client.call("heard", text=large))
    assert client.ask("resources/read", {"uri": "a://b"})["result"]["contents"][0]["text"] == large
    assert client.ask("resources/read", {"uri": "a://private"})["error"]["message"] == "Private."
    assert "error" in client.ask("resources/read", {"uri": "a://b", "URI": "a://private"})


def test_a_server_that_dies_leaves_no_request_unanswered(tmp_path):
    with Client(tmp_path) as client:
        assert "ended" in client.call(exit=True)["error"]["message"]
        assert client.process.wait(60) == 3


@pytest.mark.parametrize("signalled", [False, True])
def test_a_server_behind_a_launcher_ends_with_the_proxy(tmp_path, signalled):
    with Client(tmp_path, ["/bin/sh", "-c", f"{shlex.join(SERVER)} --linger; true"]) as client:
        server = psutil.Process(json.loads(text_of(client.call()))["pid"])
        client.process.terminate() if signalled else client.process.stdin.close()
        client.process.wait(60)
    assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE
