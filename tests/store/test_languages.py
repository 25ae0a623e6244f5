"""The atomic calls from a compiled mod, and under the mock store of `modhost test`."""

import subprocess
import sys
from pathlib import Path

from support.cc import compile_c

COUNTER = """
#include "modhost.h"
MH_DECLARE({"calls": ["store.increment", "store.compareAndSet"]});

MH_HOOK(count, "tool.call", {}) {
    mh_call(run, "store.increment", MH_LIST(mh_str("calls"), mh_int(2)), NULL);
    mh_call(run, "store.compareAndSet",
            MH_LIST(mh_str("first"), mh_null(), mh_get(e, "tool")), NULL);
    mh_pass(run);
}
"""
SCRIPT = """
    export function register(on) {
      on("tool.call", { tool: "Swap" }, async ($, e) => ({
        result: await $.store.compareAndSet("owner", e.from, "taken"),
      }));
      on("tool.call", async ($, e) => ({
        result: [
          await $.store.increment("calls", { ttlMs: 100 }),
          await $.store.compareAndSet("owner", { b: 2, a: 1 }, e.tool, { ttlMs: 100 }),
          await $.store.keys(),
        ],
      }));
    }
"""
SCRIPT_TEST = """
    import { expect, mock, test } from "claude-code/testing";

    test("counts, compares and expires", async ($, on) => {
      const clock = mock.clock(on);
      mock.store(on, { owner: { a: 1, b: 2 } });
      const call = async () => (await $.tool.call({ tool: "Bash", command: "ls" })).result;
      expect(await call()).toEqual([1, true, ["owner", "calls"]]);
      await clock.advance(99);
      expect(await call()).toEqual([2, false, ["owner", "calls"]]);
      await clock.advance(1);
      expect(await call()).toEqual([1, false, ["calls"]]);
    });

    test("ignores the order of keys, whatever their names", async ($, on) => {
      mock.store(on, { owner: { a: 1, constructor: 2 } });
      const swap = async (from) => (await $.tool.call({ tool: "Swap", from })).result;
      expect(await swap({ constructor: 2, a: 1, more: null })).toBe(false);
      expect(await swap({ constructor: 2, a: 1 })).toBe(true);
    });
"""


def test_a_compiled_mod(modkit, tmp_path):
    mod = modkit.load(compile_c(COUNTER, tmp_path / "counter.wasm"))
    for tool in ("Read", "Bash"):
        modkit.call(tool)
    assert modkit.stored(mod) == {"calls": 4, "first": "Read"}


def test_the_mock_store(write_mod):
    folder = write_mod("counter.js", SCRIPT, files={"tests/counter.test.ts": SCRIPT_TEST})
    command = [Path(sys.executable).with_name("modhost"), "test", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert " 2 pass" in done.stdout, done.stdout + done.stderr
