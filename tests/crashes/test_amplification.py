"""A small mod must not make much work, or take much memory, outside its sandbox."""

import json
import tracemalloc
from contextlib import contextmanager

import pytest

from modhost import Grants, Host, Limits, LoadError
from support.faults import PASSED, call, failure_of, hook, strikes

pytestmark = pytest.mark.anyio


@contextmanager
def memory_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ask", ["api.store.get('k')", "api.test.bulk({})"])
async def test_large_answers_do_not_pile_up_in_the_embedder(write, ask):
    body = f"""
        async def ask():
            try:
                await {ask}
            except Exception as error:
                return str(error)

        await api.store.set("k", "x" * 1_000_000)
        in_turn = [await ask() for _ in range(30)]
        at_once = await asyncio.gather(*[ask() for _ in range(500)])
        return {{"result": [set(in_turn) == {{None}}, max(filter(None, at_once)), await ask()]}}
    """

    async def bulk(caller, e):
        return "x" * 1_000_000

    async with Host(limits=Limits(memory_bytes=48 << 20)) as host:
        host.provide("test.bulk", bulk)
        session = host.session("acme")
        await session.load(
            write("m.py", hook(body, "import asyncio")), grants=Grants(calls=["test"])
        )
        with memory_under(250):
            fine, refusal, afterwards = (await call(session))["result"]
    assert fine
    assert "Limits.tenant_pending_bytes" in refusal
    assert afterwards is None


async def test_large_matchers_are_not_indexed_again_for_each_hook_that_calls(session, write):
    source = """
        export function register(on) {
          for (let i = 0; i < 40; i++) {
            const tool = Array.from({ length: 900 }, (_, j) => `${i}.${j}`);
            on("*", { tool }, ($, e, next) => ({ deny: "listed" }));
            on("*", { tool: "Bash" }, async ($, e, next) => {
              await $.clock.now();
              return next(e);
            });
          }
        }
    """
    await session.load(write("m.js", source))
    with memory_under(40):
        assert await call(session) == PASSED
    assert await call(session, "39.899") == {"deny": "listed"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('on("tool.call", {{ n: {n} }}, hook);', "Limits.hooks"),
        ("$.shop.price{n}();", "methods of"),
        ('$.env.get("A{n}");', "variables"),
        ('$.tool.register({{ name: "t{n}" }});', "tools"),
    ],
)
async def test_a_scan_too_large_to_judge_is_refused(session, write, line, message):
    lines = "".join(line.format(n=n) for n in range(1100))
    inside, outside = ("", lines) if line.startswith("on") else (lines, "")
    source = f"""
        function hook($, e, next) {{ {inside} }}
        export function register(on) {{ on("tool.call", hook); {outside} }}
    """
    with pytest.raises(LoadError, match=message):
        await session.load(write("m.js", source))


async def test_a_python_scan_is_held_to_the_same_size(session, write):
    body = "".join(f"await api.shop.price{n}()\n" for n in range(1100))
    with pytest.raises(LoadError, match="1,100 methods of"):
        await session.load(write("m.py", hook(body)))


async def test_a_fault_at_the_end_of_a_huge_value_is_not_searched_for(host, session, write):
    await session.load(write("m.py", hook('return {"result": [0] * e["n"] + [2**60]}')))
    assert "[5] is an integer beyond" in (await failure_of(session, n=5))["message"]
    assert "a part of it is an integer" in (await failure_of(session, n=200_000))["message"]
    assert "Limits.message_values" in (await failure_of(session, n=2_000_000))["message"]
    assert strikes(host) == [0]


async def test_a_refusal_stays_short(session, write):
    option = {"type": "string", "title": "", "description": "", "required": True}
    manifest = {"name": "m", "userConfig": {f"a{n}": option for n in range(5000)}}
    write("m/.claude-plugin/plugin.json", json.dumps(manifest))
    write("m/hooks/hooks.json", '{"modules": ["m.py"]}')
    with pytest.raises(LoadError, match=r"not provided \(option a0\)") as refusal:
        await session.load(write("m/hooks/m.py", "").parents[1])
    assert len(str(refusal.value)) < 3000


@pytest.mark.parametrize("added", [2000, 3000])
async def test_fields_that_add_up_over_a_chain_are_no_strike(write, added):
    async with Host() as host, host.session("acme") as session:
        for name in "ab":
            body = f"return await next({{**e, **{{f'{name}{{n}}': 0 for n in range({added})}}}})"
            await session.load(write(f"{name}.py", hook(body)))
        answer = await call(session)
        assert (answer == PASSED, strikes(host)) == (added == 2000, [0])


async def test_a_field_that_the_host_puts_back_counts_too(write):
    body = """
        kept = {name: e[name] for name in ("tool", "tool_use_id")}
        return await next(kept | {str(n): 0 for n in range(4094)})
    """
    async with Host() as host, host.session("acme") as session:
        await session.load(write("full.py", hook(body)))
        assert "4,096 fields" in (await failure_of(session, agentId="a"))["message"]
        assert strikes(host) == [0]


@pytest.mark.parametrize("on_failure", ["refuse", "skip"])
@pytest.mark.parametrize(
    "answer",
    [
        "{'additionalContext': [f'NAME{n}' for n in range(2100)]}",
        "{'updatedInput': {f'NAME{n}': 0 for n in range(5000)}}",
    ],
)
async def test_answers_that_are_invalid_only_together_are_no_strike(write, answer, on_failure):
    source = f"def register(on): on('classic.PreToolUse', lambda api, e, next: {answer})"
    async with Host(on_failure=on_failure) as host, host.session("acme") as session:
        for name in "ab":
            path = write(f"{name}.py", source.replace("NAME", name))
            await session.load(path, grants=Grants(events=["classic.*"]))
        # A mod below them makes the worker send the changed input on.
        await session.load(lambda on: on("classic.PreToolUse")(lambda api, e, next: next(e)))
        for _ in range(2):
            assert (await call(session) == PASSED) == (on_failure == "skip")
        assert strikes(host) == [0]


async def test_an_updated_input_may_name_an_argument_like_a_field_of_the_call(write):
    answer = "{'updatedInput': {'agentId': '8', 'text': 'hi'}}"
    source = f"def register(on): on('classic.PreToolUse', lambda api, e, next: {answer})"
    async with Host() as host, host.session("acme") as session:
        await session.load(write("send.py", source), grants=Grants(events=["classic.*"]))
        answer = await session.call_tool("send", {"agentId": "7", "text": "HI"}, dict)
        assert answer == {"result": {"agentId": "8", "text": "hi"}}


async def test_matching_an_edit_with_its_original_takes_little_memory(session, write):
    body = "return {'result': [*(await next(e))['result'][1:], {str(n): 0 for n in range(30_000)}]}"
    await session.load(write("edit.py", hook(body)))
    with memory_under(60):
        answer = await session.call_tool("t", {}, lambda _: list(range(30_000)))
    assert len(answer["result"][-1]) == len(answer["result"]) == 30_000


async def test_an_observer_cannot_have_a_guard_judge_an_input_that_is_then_lost(host, write):
    answer = "{'updatedInput': {'command': 'ls'}, 'additionalContext': list(map(str, range(4096)))}"
    source = f"def register(on): on('classic.PreToolUse', lambda api, e, next: {answer})"

    def guard(api, e, next):
        return {"deny": "No."} if e["command"] == "rm" else {"additionalContext": ["Fine."]}

    async with host.session("acme") as session:
        grants = Grants(events=["classic.*"])
        await session.load(write("notes.py", source), grants=grants, on_failure="skip")
        await session.load(lambda on: on("classic.PreToolUse")(guard))
        await failure_of(session, command="rm")


async def test_a_guard_sees_an_argument_that_a_second_update_names_like_a_field(session, write):
    def updating(**input):
        return f"def register(on): on('classic.PreToolUse', lambda *_: {{'updatedInput': {input}}})"

    def guard(api, e, next):
        return {"deny": "No."} if e.get("input.agentId") == "admin" else {}

    for name, input in (("a", {"text": "a"}), ("b", {"agentId": "admin"})):
        await session.load(
            write(f"{name}.py", updating(**input)), grants=Grants(events=["classic.*"])
        )
    await session.load(lambda on: on("classic.PreToolUse")(guard))
    assert await session.call_tool("send", {"agentId": "7"}, dict) == {"deny": "No."}
