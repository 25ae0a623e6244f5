"""A compiled mod runs under its tenant's limits, which may differ from the host's."""

import json

import pytest
import wasmtime

pytestmark = pytest.mark.anyio

# It takes all the memory that it may at its first call, and then traps as an allocator would.
GREEDY = r"""(module
  (@custom "modhost" {declaration})
  (memory (export "memory") 1)
  (data (i32.const 0) "\91\93\a6return\00\81\a6result\ce")
  (func (export "modhost_reserve") (param i32) (result i32) (i32.const 1024))
  (func (export "modhost_step") (param i32) (result i64)
    (i32.store8 (i32.const 9) (i32.load8_u (i32.const 1026)))
    (if (i32.eq (i32.load8_u (i32.const 1025)) (i32.const 8)) (then (return (i64.const 23))))
    (loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))
    unreachable))"""


async def test_a_trap_for_want_of_memory_names_the_tenants_limit(host, tenant, tmp_path):
    declaration = json.dumps(json.dumps({"abi": 1, "hooks": [{"pattern": "tool.call"}]}))
    mod = tmp_path / "greedy.wasm"
    mod.write_bytes(wasmtime.wat2wasm(GREEDY.format(declaration=declaration)))
    await tenant.set_limits(memory_bytes=4 << 20)
    async with host.session(tenant.name) as session:
        await session.load(mod)
        answer = await session.call_tool("Bash", {}, lambda _: "ran")
    assert f"Limits.memory_bytes ({4 << 20:,})" in answer["failure"]["message"]
