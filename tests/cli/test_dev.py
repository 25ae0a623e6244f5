import os
import pty
import select
import subprocess

import pytest

MOD = """
def register(on):
    @on("command.run", {"command": "version"})
    async def version(api, e, next):
        return {"text": "edition-%s"}

    @on("command.run", {"command": "side"})
    async def side(api, e, next):
        await api.ui.open(id="side", title="On a " + await api.session.surface())
        return {}
"""


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.unread = b""

    def type(self, line, then):
        os.write(self.descriptor, line.encode() + b"\r")
        self.expect(then)

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.descriptor], [], [], 60)[0], (text, self.unread)
            self.unread += os.read(self.descriptor, 65536)
        self.unread = self.unread.partition(text.encode())[2]


@pytest.fixture
def terminal(program, samples, write):
    ours, theirs = pty.openpty()
    mods = samples / "loop-breaker", samples / "ask-first", write("edited.py", MOD % 1)
    with subprocess.Popen(
        [program, "dev", *mods, "--option", "limit=1"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
    ) as process:
        os.close(theirs)
        try:
            yield Terminal(ours)
            os.write(ours, b":quit\r")
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)


def test_a_session_at_the_terminal(terminal, write):
    terminal.expect(":help")
    terminal.type("!rm -r build", then="1. Yes")
    terminal.type("1", then='{"result":{"command":"rm -r build"}}')
    terminal.type(":draw", then="No loops so far")
    terminal.type("!rm -r build", then="[ Reset ]")
    terminal.type(":press reset", then="No loops so far")
    terminal.type("tool.call {oops", then="not JSON")
    terminal.type("/side", then="On a terminal")
    terminal.type(":close side", then="close: On a terminal")
    terminal.type("/version", then="edition-1")
    write("edited.py", "def register(:")
    terminal.expect("failure in reload")
    write("edited.py", MOD % 2)
    terminal.expect("[edited] loaded")
    terminal.type("/version", then="edition-2")


def test_it_needs_a_terminal(cli, samples):
    assert "modhost run" in cli("dev", samples / "call-tally").stderr
