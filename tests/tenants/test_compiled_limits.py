"""A compiled mod runs under its tenant's limits, which may differ from the host's."""

import pytest

from support.wat import write_compiled

pytestmark = pytest.mark.anyio

# It takes all the memory that it may at its first call, and then traps as an allocator would.
GREEDY = "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1)))) (unreachable)"


async def test_a_trap_for_want_of_memory_names_the_tenants_limit(host, tenant, tmp_path):
    mod = write_compiled(tmp_path / "greedy.wasm", GREEDY)
    await tenant.set_limits(memory_bytes=4 << 20)
    async with host.session(tenant.name) as session:
        await session.load(mod)
        answer = await session.call_tool("Bash", {}, lambda _: "ran")
    assert f"Limits.memory_bytes ({4 << 20:,})" in answer["failure"]["message"]
