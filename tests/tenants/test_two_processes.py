"""Two hosts on one PostgreSQL, changed and killed under steady traffic."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

from modhost import blocking


class Replica:
    def __init__(self, url):
        self.lines = []
        self.process = subprocess.Popen(
            [sys.executable, "-m", "support.replica", url],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.append(json.loads(line))

    def send(self, *order):
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        self.process.stdin.flush()

    def do(self, *order):
        since = len(self.lines)
        self.send(*order)
        self.wait_for(["done"], since)

    def wait_for(self, line, since):
        while line not in self.lines[since:]:
            assert self.process.poll() is None
            time.sleep(0.02)

    def comes_to_answer(self, tags):
        self.wait_for(["end", "ls", tags], len(self.lines))

    def kill(self):
        self.process.kill()
        self._reader.join()
        with self.process:
            pass


def test_no_guarded_call_passes_no_session_is_partial_and_the_counter_is_exact(postgres_url):
    replicas = [one := Replica(postgres_url), two := Replica(postgres_url)]
    try:
        one.do("install", "counter", "c", False)
        two.do("install", "guard", "1", False)
        time.sleep(2)  # What is promised for a change to reach the other host.
        for replica in replicas:
            replica.do("traffic")
        one.do("install", "guard", "2", False)
        two.comes_to_answer("c2")
        two.do("install", "guard", "3", True)
        one.do("install", "counter", "C", True)
        two.do("activate", "guard", 3)
        one.comes_to_answer("c3")
        one.send("install", "guard", "4", False)
        time.sleep(0.02)
        one.kill()
        replicas.append(three := Replica(postgres_url))
        three.do("traffic")
        three.do("activate", "guard", 1)
        for replica in (two, three):
            replica.comes_to_answer("c1")
    finally:
        for replica in replicas:
            replica.kill()
    lines = [line for replica in replicas for line in replica.lines]
    ends = [line[1:] for line in lines if line[0] == "end"]
    assert all(answer == {"deny": "no"} for command, answer in ends if command == "rm")
    assert {answer for command, answer in ends if command == "ls"} <= {"c1", "c2", "c3", "c4"}
    with blocking.Host(store=postgres_url) as host:
        # Only a call that was under way when its host was killed may or may not have counted.
        assert len(ends) <= host.export_store("acme")["counter"]["calls"] <= lines.count(["begin"])
        assert host.tenant("acme").usage().cpu_ms > 0
