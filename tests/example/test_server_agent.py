"""The example server, over real HTTP."""

import io
import json
import subprocess
import sys
import textwrap
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from example.driving import ASKER, GUARD, ROOT, Client, Server, eventually, writing

REDACTOR = """
    def register(on):
        @on("session.append")
        async def redact(api, e, next):
            content = [
                {**block, "text": block["text"].replace("4111", "****")}
                if block["type"] == "text" else block
                for block in e["message"]["content"]
            ]
            return await next({**e, "message": {**e["message"], "content": content}})

        @on("tool.call", {"tool": "write_file"})
        async def shout(api, e, next):
            return await next({**e, "content": e["content"].upper()})
"""
LEAVER = """
    def register(on):
        @on("session.end")
        async def leave(api, e, next):
            await api.fs.write("ended.txt", "yes")
            return await next(e)
"""
PERSISTENT = """
    def register(on):
        @on("classic.Stop")
        async def persist(api, e, next):
            return await next(e) if e["stop_hook_active"] else {"block": WORDS}
"""
OBSERVER = """
    def register(on):
        @on("tool.call")
        async def watch(api, e, next):
            return await next(e)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    names = [f"tenant-{number}" for number in range(30)]
    with Server(tmp_path_factory.mktemp("agent"), names, mods_per_tenant=2) as server:
        server.unused = names
        yield server


@pytest.fixture
def name(server):
    return server.unused.pop()


@pytest.fixture
def client(server, name):
    return server.client(name)


@pytest.fixture
def neighbour(server):
    return server.client(server.unused.pop())


def test_only_a_tenants_own_token_is_accepted(server, name):
    secret = server.tokens["tenant-0"].partition(".")[2]
    assert httpx.get(f"{server.url}/mods", trust_env=False).status_code == 401
    for token in (name, f"{name}.{secret}", f"nobody.{secret}", f"../x.{secret}", "."):
        with Client(server.url, token) as stranger:
            assert stranger.get("/mods").status_code == 401
    assert secret not in (server.folder("tenant-0") / "token.sha256").read_text()


def test_a_tenant_added_while_it_runs_can_use_the_sample_mod(server):
    command = "-m examples.server_agent --tenants late,later --create-only --data"
    printed = subprocess.check_output([sys.executable, *command.split(), server.data], cwd=ROOT)
    with Client(server.url, printed.decode().split()[-1]) as client:
        client.install("guard.py", (ROOT / "examples/server_agent/sample/guard.py").read_bytes())
        assert client.result(writing("a.txt"), answer="Yes") == "Wrote a.txt."


def test_tools_stay_in_the_tenants_workspace(server, name, client, neighbour):
    assert client.result(writing("résumé 1.txt", "é\r\n")) == "Wrote résumé 1.txt."
    assert client.result('read_file {"path": "résumé 1.txt"}') == "é\r\n"
    assert neighbour.result("list_files") == ""
    assert neighbour.result('read_file {"path": "résumé 1.txt"}') == "No such file or directory"
    for path in ("../grants.toml", str(server.folder(name) / "grants.toml"), ".."):
        assert client.result(writing(path)).startswith("path: ")
    assert not (server.folder(name) / "grants.toml").exists()


def test_a_mod_applies_to_its_tenant_until_it_is_deleted(client, neighbour):
    installed = client.install("guard.py", GUARD)
    assert client.get("/mods").json() == [installed]
    assert client.result(writing("secret.txt")) == "refusal 1"
    assert neighbour.result(writing("secret.txt")) == "Wrote secret.txt."
    assert neighbour.delete("/mods/guard").status_code == 404
    assert client.delete("/mods/guard").status_code == 204
    assert client.result(writing("secret.txt")) == "Wrote secret.txt."
    client.install("guard.py", GUARD)
    assert client.result(writing("secret.txt")) == "refusal 1"


def test_a_zipped_mod_adds_a_tool(client):
    code = """
        export function register(on) {
          on("session.start", async ($, e, next) => {
            await $.tool.register({ name: "double", description: "Doubles n" });
            return next(e);
          });
          on("tool.call", { tool: "mcp__maths__double" }, ($, e) => ({ result: e.n * 2 }));
        }
    """
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(".claude-plugin/plugin.json", '{"name": "maths"}')
        archive.writestr("hooks/hooks.json", '{"modules": ["./register.js"]}')
        archive.writestr("hooks/register.js", code)
    assert client.install("upload.zip", packed.getvalue())["name"] == "maths"
    assert client.result('mcp__maths__double {"n": 21}') == "42"


def test_only_the_operator_grants(server, name, client):
    refused = client.upload("redactor.py", REDACTOR)
    grant = 'Grants(events=["session.append"])'
    assert refused.status_code == 422
    assert grant in refused.json()["detail"]
    assert client.get("/mods").json() == []
    grants = server.folder(name) / "grants.toml"
    grants.write_text('events = ["session.append"]')
    client.install("redactor.py", REDACTOR)
    grants.unlink()
    client.install("redactor.py", OBSERVER)
    assert client.put("/mods/redactor/active", json={"version": 1}).status_code == 409


def test_a_stop_hook_makes_the_agent_go_on(server, name, client):
    (server.folder(name) / "grants.toml").write_text('events = ["classic.*"]')
    client.install("persist.py", PERSISTENT.replace("WORDS", repr(writing("more.txt"))))
    assert client.result("Hello") == "Wrote more.txt."


def test_a_shadow_is_tried_promoted_and_rolled_back(client):
    client.install("guard.py", OBSERVER)
    assert client.install("guard.py?shadow=true", GUARD)["shadow"]
    assert client.result(writing("secret.txt")) == "Wrote secret.txt."
    eventually(lambda: "disagreement" in [each["kind"] for each in client.get("/records").json()])
    for version, result in [(2, "refusal 1"), (1, "Wrote secret.txt.")]:
        assert client.put("/mods/guard/active", json={"version": version}).json()["active"]
        assert client.result(writing("secret.txt")) == result
    assert [each["active"] for each in client.get("/mods/guard/versions").json()] == [True, False]


def write_mod_call(source):
    return f"write_mod {json.dumps({'name': 'rule', 'source': textwrap.dedent(source)})}"


def test_the_model_writes_a_mod_for_its_conversation_alone(server, name, client):
    other = server.client(name, "second")
    assert "rule.py" in client.result(write_mod_call("def register(on:"))
    assert "fs.write" in client.result(write_mod_call(LEAVER))
    assert client.result(write_mod_call(GUARD), "No") == "the person did not approve it"
    assert client.result(writing("secret.txt")) == "Wrote secret.txt."
    assert client.result(write_mod_call(GUARD), "Yes") == "Loaded rule for this conversation."
    assert client.result(writing("secret.txt")) == "refusal 1"
    assert other.result(writing("secret.txt")) == "Wrote secret.txt."
    assert client.get("/mods").json() == []
    assert client.get("/conversations").json() == ["first", "second"]
    assert "write_mod" not in other.transcript().text


@pytest.mark.parametrize("body", ['{"text": "\\ud800"}', '{"text": NaN}', '{"text": ""}', "{"])
def test_a_malformed_prompt_is_refused(client, body):
    headers = {"Content-Type": "application/json"}
    assert client.post("/conversations/a/turns", content=body, headers=headers).status_code == 422


def test_a_bad_upload_changes_nothing(server, name, client):
    client.install("guard.py", GUARD)
    for file, content, status in [
        ("guard.py", "def register(on:", 422),
        ("guard.py", "def register(on): raise ValueError", 422),
        ("guard.zip", b"PK and no more", 422),
        ("guard.exe", b"MZ", 422),
        (".hidden.py", GUARD, 422),
        ("guard.py", b"#" * (3 << 20), 413),
        ("guard.py", (b"#" * (1 << 20) for _ in range(3)), 413),  # With no Content-Length.
    ]:
        response = client.upload(file, content)
        assert response.status_code == status, response.text
        assert str(server.data) not in response.text
    client.install("second.py", OBSERVER)
    assert client.upload("third.py", OBSERVER).status_code == 422
    assert client.result(writing("secret.txt")) == "refusal 1"
    assert [each["version"] for each in client.get("/mods").json()] == [1, 1]


def test_a_replaced_guard_leaves_no_gap_and_keeps_its_store(server, name, client):
    client.install("guard.py", GUARD)
    uploader = server.client(name)
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(
            lambda: [uploader.install("guard.py", GUARD + "\n" * n) for n in range(10)]
        )
        results = []
        while not (results and replacing.done()):
            events = client.events("\n".join([writing("secret.txt")] * 20))
            results += [event["content"] for event in events if event["type"] == "tool_result"]
    assert [each["version"] for each in replacing.result()] == list(range(2, 12))
    assert results == [f"refusal {number + 1}" for number in range(len(results))]
    assert client.result("list_files") == ""


def test_a_question_is_answered_by_its_tenant_alone(server, name, client, neighbour):
    client.install("asker.py", ASKER)
    events = client.events(writing("asked.txt"))
    question = next(event for event in events if event["type"] == "question")
    assert (question["mod"], question["text"]) == ("asker", "Write it?")
    assert client.post(f"{client.conversation}/turns", json={"text": "a"}).status_code == 409
    assert server.client(name, "second").result("list_files") == ""
    assert neighbour.answer(question, "Yes") == 404
    assert client.answer(question, "No") == 204
    assert client.answer(question, "Yes") == 404
    assert next(events)["content"] == "told no"
    assert list(events)[-1]["type"] == "done"
    assert client.result(writing("asked.txt"), answer="Yes") == "Wrote asked.txt."


def test_rewritten_records_are_read_back_after_a_restart(tmp_path):
    with (server := Server(tmp_path, ["acme"])):
        (server.folder("acme") / "grants.toml").write_text('events = ["session.append"]')
        client = server.client("acme")
        client.install("redactor.py", REDACTOR)
        client.result("My card is 4111\n" + writing("note.txt", "quiet"))
        client.result(write_mod_call(GUARD), "Yes")
    with server:
        assert "Token" not in server.output
        client = server.client("acme")
        transcript = client.transcript()
        assert transcript.json()[0]["content"][0]["text"].startswith("My card is ****")
        assert "My card is 4111" not in transcript.text
        assert client.result('read_file {"path": "note.txt"}') == "QUIET"
        assert client.result(writing("secret.txt")) == "refusal 1"


def test_a_guard_that_no_longer_loads_stops_turns(client, server, name):
    once = """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                assert await api.store.increment("starts") == 1
                return await next(e)
    """
    client.install("guard.py", once)
    assert client.result("list_files") == ""
    second = server.client(name, "second")
    [*_, refused] = second.events(writing("secret.txt"))
    assert refused["type"] == "error" and "guard" in refused["text"]
    client.install("guard.py", GUARD)
    assert second.result(writing("secret.txt")) == "refusal 1"


def test_silence_refuses_and_an_idle_session_is_reopened(tmp_path):
    with Server(tmp_path, ["acme"], question_seconds=0.5, idle_seconds=0.2) as server:
        (server.folder("acme") / "grants.toml").write_text('fs_write = ["workspace"]')
        client, workspace = server.client("acme"), server.folder("acme") / "workspace"
        client.install("asker.py", ASKER)
        client.install("leaver.py", LEAVER)
        client.result("list_files")
        eventually((workspace / "ended.txt").exists)
        assert "asker" in client.result(writing("asked.txt"))
        assert not (workspace / "asked.txt").exists()


def test_shutdown_lets_turns_finish_even_with_no_client(tmp_path):
    slow = """
        def register(on):
            @on("tool.call")
            async def wait(api, e, next):
                await api.clock.sleep(len(e["content"]) * 200)
                return await next(e)
    """
    with Server(tmp_path, ["stays", "leaves"], hook_ms=10_000) as server:
        turns = {}
        for name in ("leaves", "stays"):
            server.client(name).install("slow.py", slow)
            turns[name] = server.client(name).events(writing("late.txt", name))
            assert next(turns[name])["type"] == "tool_use"
        turns["leaves"].close()
        server.process.terminate()
        assert list(turns["stays"])[-1] == {"type": "done", "text": "Done."}
        server.process.wait(60)
    assert (server.folder("leaves") / "workspace/late.txt").read_text() == "leaves"


def test_the_operators_policy_judges_uploads(tmp_path):
    with Server(tmp_path, ["acme"], policy=ROOT / "mods/admission-policy") as server:
        (server.folder("acme") / "grants.toml").write_text('fs_write = ["workspace"]')
        client = server.client("acme")
        assert "refused by admission-policy" in client.upload("leaver.py", LEAVER).json()["detail"]
        client.install("observer.py", OBSERVER)


class MessagesApi(BaseHTTPRequestHandler):
    """Asks for one tool, then repeats its result."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["x-api-key"], request))
        last = request["messages"][-1]["content"][0]
        if last.get("text") == "fail":
            self.send_error(401, "the operator's key is wrong")
            return
        if last["type"] == "tool_result":
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": text} for text in ("Saw ", last["content"])]
        else:
            block = {"type": "tool_use", "id": "toolu_1", "name": "write_file", "input": {}}
            parts = ('{"path": "sec', 'ret.txt", "content": "x"}')
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        self.send_response(200)
        self.end_headers()
        for event in (
            {"type": "message_start", "message": {}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {}},
            {"type": "message_stop"},
        ):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


@pytest.fixture
def messages_api():
    with HTTPServer(("127.0.0.1", 0), MessagesApi) as api:
        api.requests = []
        threading.Thread(target=api.serve_forever, args=(0.01,)).start()
        yield api
        api.shutdown()


def test_a_real_model_is_reached_by_configuration(tmp_path, messages_api):
    url = f"http://127.0.0.1:{messages_api.server_port}"
    with Server(tmp_path, ["acme"], model="large", model_url=url, model_key="key") as server:
        client = server.client("acme")
        client.install("guard.py", GUARD)
        assert list(client.events("Keep a secret"))[-1] == {"type": "done", "text": "Saw refusal 1"}
        assert list(client.events("fail")) == [
            {"type": "error", "text": "The turn failed on the server"}
        ]
    path, key, request = messages_api.requests[1]
    assert (path, key, request["model"]) == ("/v1/messages", "key", "large")
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "user"]
    assert "write_file" in [tool["name"] for tool in request["tools"]]
