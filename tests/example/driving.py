"""Runs the example server as its README does, and talks to it over HTTP."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]

# Refuses to write secret.txt, and counts the attempts in its store.
GUARD = """
    def register(on):
        @on("tool.call", {"tool": "write_file", "path": "secret.txt"})
        async def guard(api, e, next):
            count = (await api.store.get("count") or 0) + 1
            await api.store.set("count", count)
            return {"deny": f"refusal {count}"}
"""
ASKER = """
    def register(on):
        @on("tool.call", {"tool": "write_file", "path": "asked.txt"})
        async def ask(api, e, next):
            if await api.ui.ask("Write it?", ["Yes", "No"]) != "Yes":
                return {"deny": "told no"}
            return await next(e)
"""


def writing(path, content="text"):
    return f"write_file {json.dumps({'path': path, 'content': content})}"


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return found


class Client(httpx.Client):
    def __init__(self, url, token, conversation="first"):
        self.conversation = f"/conversations/{conversation}"
        headers = {"Authorization": f"Bearer {token}", "X-Session-Id": token.partition(".")[0]}
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False)

    def upload(self, name, content):
        content = textwrap.dedent(content) if isinstance(content, str) else content
        return self.put(f"/mods/{name}", content=content)

    def install(self, name, content):
        response = self.upload(name, content)
        assert response.status_code == 200, response.text
        return response.json()

    def events(self, text):
        with self.stream("POST", f"{self.conversation}/turns", json={"text": text}) as response:
            assert response.status_code == 200, response.read()
            yield from map(json.loads, response.iter_lines())

    def answer(self, question, text):
        return self.post(
            f"{self.conversation}/answers/{question['id']}", json={"text": text}
        ).status_code

    def transcript(self):
        return self.get(f"{self.conversation}/transcript")

    def result(self, text, answer=None):
        """The one tool result of a turn that ends well."""
        events = []
        for event in self.events(text):
            events.append(event)
            if event["type"] == "question" and answer is not None:
                assert self.answer(event, answer) == 204
        assert events[-1]["type"] == "done", events[-1]
        [result] = [event["content"] for event in events if event["type"] == "tool_result"]
        return result


class Server:
    def __init__(self, data, tenants, **settings):
        self.data = data
        self.tokens = {}
        self._settings = {"data": data, "port": 0, "tenants": json.dumps(tenants), **settings}
        self._clients = []

    def __enter__(self):
        inherited = {k: v for k, v in os.environ.items() if not re.match("(?i)AGENT_|.*_proxy", k)}
        settings = {f"AGENT_{name.upper()}": str(value) for name, value in self._settings.items()}
        self.log = self.data / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "examples.server_agent"],
                cwd=ROOT,
                env=inherited | settings,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: "startup complete" in self.output or self.process.poll(), 120)
        assert self.process.poll() is None, self.output
        self.tokens |= dict(re.findall(r"Token of (\S+) .*: (\S+)", self.output))
        self.url = re.search(r"Serving on (\S+)", self.output)[1]
        return self

    def __exit__(self, *error):
        for client in self._clients:
            client.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
        assert "Application shutdown complete" in self.output, self.output[-3000:]

    @property
    def output(self):
        return self.log.read_text()

    def client(self, tenant, conversation="first"):
        self._clients.append(Client(self.url, self.tokens[tenant], conversation))
        return self._clients[-1]

    def folder(self, tenant):
        return self.data / "tenants" / tenant
