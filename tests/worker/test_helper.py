import dataclasses
import json
import subprocess
import sys

import msgspec
import pytest
import wasmtime

from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Prepared, Source

WASM = r"""(module (memory (export "memory") 1) (data (i32.const 0) "p")
  (@custom "modhost" "{\"abi\":1,\"hooks\":[{\"pattern\":\"tool.call\"}]}")
  (func (export "modhost_reserve") (param i32) (result i32) (i32.const 8))
  (func (export "modhost_step") (param i32) (result i64) (i64.const 1)))"""
JS = b'export function register(on) { on("turn.start", ($, e, next) => next(e)) }'


@pytest.fixture
def helper():
    limits = json.dumps(dataclasses.asdict(Limits()))
    command = [sys.executable, "-m", "modhost_worker.helper", limits]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process


def ask(helper, language, name, content):
    frame = msgspec.msgpack.encode(Source(language, name, {name: content}))
    helper.stdin.write(len(frame).to_bytes(4) + frame)
    helper.stdin.flush()
    reply = helper.stdout.read(int.from_bytes(helper.stdout.read(4)))
    return msgspec.msgpack.decode(reply, type=Prepared)


def test_it_prepares_one_mod_after_another_and_exits_at_the_end_of_input(helper):
    assert ask(helper, "wasm", "a.wasm", b"junk").scan.problems
    assert ask(helper, "wasm", "a.wasm", bytes(wasmtime.wat2wasm(WASM))).scan.events == [
        "tool.call"
    ]
    assert ask(helper, "javascript", "a.ts", JS).scan.events == ["turn.start"]
    helper.stdin.close()
    assert helper.wait() == 0


def test_it_exits_once_nobody_can_read_its_answers(helper):
    helper.stdout.close()
    assert helper.wait() == 1


def test_a_cache_that_cannot_be_used_is_named(tmp_path, monkeypatch, request):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("MODHOST_CACHE", str(tmp_path))
    [problem] = ask(request.getfixturevalue("helper"), "javascript", "a.ts", JS).scan.problems
    assert "set MODHOST_CACHE" in str(problem)
