"""The answers to the calls that mods add to a turn share a bound."""

from functools import partial

import pytest

from modhost import Host, LimitExceeded, Limits

pytestmark = pytest.mark.anyio


async def adds_calls(api, e, next):
    async for chunk in next(e):
        yield chunk
    for index in range(1, 11):
        yield {"kind": "tool", "index": index, "id": f"added-{index}", "name": "read"}


async def asks_once(e, emit):
    await emit({"kind": "tool", "index": 11, "id": "own", "name": "read"})


@pytest.mark.parametrize("with_ids", [False, True])
async def test_the_answers_to_a_turns_added_calls_share_a_bound(with_ids):
    text = "x" * 90_000
    async with Host(limits=Limits(message_bytes=100_000)) as host, host.session("a") as session:
        await session.load(lambda on: on("turn.step")(adds_calls))
        for _ in range(2):
            async with session.turn() as turn:
                answers = [
                    await session.call_tool("read", {}, lambda _: text, id=with_ids and call.id)
                    for call in (await turn.step(asks_once)).calls
                ]
            assert answers[:4] == [{"result": text}] * 4
            assert all("message_bytes" in each["deny"] for each in answers[4:10])
            assert ("result" in answers[10]) == with_ids
        assert await session.call_tool("read", {}, lambda _: text) == {"result": text}


async def test_so_do_the_rows_that_mods_make_of_them():
    def wordy(on):
        on("turn.step")(adds_calls)

        @on("session.append", {"door": "tool-result"})
        async def grow(api, e, next):
            [block] = e["message"]["content"]
            content = [{**block, "content": "x" * 90_000}]
            return await next({**e, "message": {**e["message"], "content": content}})

    async with Host(limits=Limits(message_bytes=100_000)) as host, host.session("a") as session:
        await session.load(wordy)
        async with session.turn() as turn:
            with pytest.raises(LimitExceeded, match="message_bytes"):
                for call in (await turn.step(asks_once)).calls:
                    await turn.append_result(call.id, "Hi.")


async def test_an_added_call_whose_result_is_too_large_does_not_end_the_turn():
    async with Host(limits=Limits(message_bytes=100_000)) as host, host.session("a") as session:
        await session.load(lambda on: on("turn.step")(adds_calls))
        async with session.turn() as turn:
            await turn.step(asks_once)
            call = partial(session.call_tool, "read", {}, lambda _: "x" * 200_000)
            assert "deny" in await call(id="added-1")
            assert "result" in await call(id="own")
