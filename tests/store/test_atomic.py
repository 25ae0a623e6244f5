"""Counters, compare-and-set, expiry, and the view that holds a loading mod's writes."""

import random

import pytest

from modhost import CallError, Limits
from modhost._store import open_store
from modhost._store.operations import ROW_BYTES
from modhost_abi.values import Value, encode
from support.stores import LIMITS, lasting, on_sqlite, one_loop, settled

pytestmark = [pytest.mark.anyio, one_loop]


class Clock:
    now = 1_000

    def __call__(self):
        return self.now


async def outcome(answer):
    try:
        return await settled(answer)
    except CallError as error:
        return error.code


@lasting
async def test_two_hosts_count_exactly_and_one_wins_a_compare_and_set(url):
    async with open_store(url, LIMITS) as one, open_store(url, LIMITS) as two:
        spaces = [store.space(f"t{n}", "m") for n in range(3) for store in (one, two)]
        sums = [space.increment("n") for _ in range(300) for space in spaces]
        wins = [space.compare_and_set("lock", encode(None), encode(1)) for space in spaces * 9]
        assert sorted([(await each).data for each in sums]) == sorted([*range(1, 601)] * 3)
        assert sum([(await each).data for each in wins]) == 3


async def test_what_cannot_be_added_or_compared_is_refused_alone(url):
    async with open_store(url, LIMITS) as store:
        space = store.space("t", "m")
        await space.set("map", Value(b'{"a":1.0,"b":[true]}'))
        calls = [
            space.increment("map"),
            space.increment("n", 2**53 - 1),
            space.increment("n"),
            space.increment("half", -0.5),
            space.set("k", encode(1), 0),
            space.compare_and_set("map", encode({"b": [1], "a": 1}), encode(0)),
            space.compare_and_set("map", encode("x" * 70_000), encode(0)),
            space.compare_and_set("map", encode({"b": [True], "a": 1}), encode(0)),
        ]
        assert [await outcome(call) for call in calls] == [
            *("invalid", b"9007199254740991", "invalid", b"-0.5"),
            *("invalid", b"false", "limit", b"true"),
        ]


async def test_keys_expire_and_give_their_room_back(url):
    clock = Clock()
    async with open_store(url, Limits(store_bytes=3 * (ROW_BYTES + 2))) as store:
        space = store.space("t", "m", clock=clock)
        await space.increment("a", ttl_ms=100)
        await space.set("b", encode(1), 100)
        await space.set("c", encode(1), 100)
        await space.set("c", encode(2))
        clock.now += 99
        assert await space.increment("a", ttl_ms=100) == b"2"
        assert await outcome(space.set("d", encode(1))) == "quota"
        clock.now += 1
        assert (await settled(space.get("a")), await space.keys()) == (None, ["c"])
        assert await store.export("t", clock) == {"m": {"c": 2}}
        await space.set("d", encode(1))
        assert await space.increment("a") == b"1"
        assert await space.keys() == ["c", "d", "a"]


@lasting
async def test_a_sweep_deletes_what_has_expired(url):
    async with open_store(url, LIMITS) as store:
        for n in range(20):
            await store.space(f"t{n}", "m", clock=Clock()).set("old", encode(n), 1)
        await store.space("t0", "m").set("new", encode(1), 60_000)
        await store.sweep()
        query = "SELECT count(*), (SELECT sum(used) FROM modhost_spaces) FROM modhost_entries"
        assert await store.run("", lambda sql: sql.rows(query)) == [(1, ROW_BYTES + 4)]


def random_call(choose):
    key, value = choose("abcd"), encode(choose([1, 2, None, "x" * 40]))
    ttl, expected = choose([None, None, 5]), encode(choose([1, 2, None]))
    return choose(
        [
            lambda space: space.get(key),
            lambda space: space.set(key, value, ttl),
            lambda space: space.increment(key, 1, ttl),
            lambda space: space.compare_and_set(key, expected, value, ttl),
            lambda space: space.delete(key),
            lambda space: space.keys(),
        ]
    )


async def test_a_staged_view_answers_as_the_store_would_and_changes_it_only_on_commit(url):
    async with open_store(url, LIMITS) as store:
        for seed in range(20):
            choose, clock, tenant = random.Random(seed).choice, Clock(), f"t{seed}"
            plain, live = (store.space(tenant, mod, clock=clock) for mod in ("plain", "live"))
            for call in [random_call(choose) for _ in range(8)]:
                assert await outcome(call(plain)) == await outcome(call(live))
            before, staged = (await store.export(tenant, clock)).get("live"), live.staged()
            for _ in range(4):
                calls = [random_call(choose) for _ in range(6)]
                for direct, held in [(call(plain), call(staged)) for call in calls]:
                    assert await outcome(direct) == await outcome(held), seed
                clock.now += 2
            assert (await store.export(tenant, Clock())).get("live") == before
            committed, later = staged.commit(), staged.set("later", encode(1))
            await committed, await later, await plain.set("later", encode(1))
            mods = await store.export(tenant, clock)
            assert list(mods["live"].items()) == list(mods["plain"].items()), seed


async def test_a_commit_adds_to_what_is_there_by_then_or_writes_nothing(url):
    async with open_store(url, Limits(store_bytes=1_000)) as store:
        live = store.space("t", "m")
        adding, losing, large = live.staged(), live.staged(), live.staged()
        await adding.increment("n", 2)
        await losing.increment("n")
        await losing.compare_and_set("owner", encode(None), encode("staged"))
        await large.set("big", encode("x" * 800))
        await live.increment("n", 5)
        await live.set("owner", encode("x" * 300))
        outcomes = [await outcome(view.commit()) for view in (adding, losing, large)]
        assert outcomes == [None, "conflict", "quota"]
        assert await store.export("t") == {"m": {"n": 7, "owner": "x" * 300}}


@on_sqlite
async def test_a_staged_view_holds_a_bounded_amount(url):
    async with open_store(url, Limits(store_bytes=1_000)) as store:
        staged = store.space("t", "m").staged()
        assert await outcome(staged.set("k", encode("x" * 1_000))) == "quota"
        for _ in range(50):
            await staged.set("k", encode("x" * 800))
        assert "quota" in [await outcome(staged.delete(str(n))) for n in range(50)]
