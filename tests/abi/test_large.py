"""Reading in slices must give exactly what reading in one go does."""

import json
import random

import msgspec
import pytest

from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire import guest, large, parts, replies

LIMITS = Limits()
PIECES = ["a", '"', "\\", "é", "😀", "[", "]", "{", "}", ",", ":", "\n", "\\u", " ", "\0"]
DIALECTS = {
    "compact": (guest.JSON, msgspec.json.encode),
    "escaped and spaced": (guest.JSON, lambda data: json.dumps(data).encode()),
    "msgpack": (guest.MSGPACK, msgspec.msgpack.encode),
}


@pytest.fixture
def tiny_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 40)
    monkeypatch.setattr(large, "PART_BYTES", 40)
    monkeypatch.setattr(large, "LARGE_BYTES", 0)


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 3, 60])))


def data(rng, depth):
    size, kind = rng.choice([0, 1, 1, 2, 5]), rng.random()
    if not depth or kind < 0.2:
        return rng.choice([text(rng), None, True, -1.5e-7, 2**53 - 1, 0])
    if kind < 0.6:
        return [data(rng, depth - 1) for _ in range(size)]
    return {text(rng): data(rng, depth - 1) for _ in range(size)}


def read(dialect, reply, limits=LIMITS):
    return [each for each in replies.messages_of(dialect, limits, reply) if each is not None]


@pytest.mark.parametrize("name", DIALECTS)
def test_any_value_comes_out_whole_and_canonical(tiny_parts, name):
    dialect, dump = DIALECTS[name]
    for seed in range(300):
        sent = [data(random.Random(seed), seed % 12)]
        first, second = read(dialect, dump([["return", 7, sent], ["relay", 8]]))
        value = replies.value_of(dialect, LIMITS, first.result)
        assert (value, value.data, second.run) == (encode(sent), sent, 8), seed
        list(large.decoding(fresh := Value(value)))
        assert (fresh.decoded, fresh.data) == (True, sent), seed


def test_a_repeated_key_keeps_its_first_place_and_its_last_value(tiny_parts):
    rng = random.Random(0)
    for _ in range(200):
        pairs = [(rng.choice("abcdef"), data(rng, 2)) for _ in range(12)]
        members = b",".join(encode({key: item})[1:-1] for key, item in pairs)
        [message] = read(guest.JSON, b'[["return",1,{%b}]]' % members)
        assert replies.value_of(guest.JSON, LIMITS, message.result) == encode(dict(pairs))


@pytest.mark.parametrize("name", DIALECTS)
def test_damage_is_refused_or_harmless(tiny_parts, name):
    dialect, dump = DIALECTS[name]
    rng = random.Random(0)
    for _ in range(1000):
        reply = bytearray(dump([["return", 1, [data(rng, 3)]]]))
        reply[rng.randrange(len(reply))] = rng.choice([rng.randrange(256), *b'"[]{},:\\'])
        try:
            for message in read(dialect, bytes(reply[: rng.choice([None, None, -2])])):
                value = replies.value_of(dialect, LIMITS, getattr(message, "result", b"0"))
                assert value == encode(value.copy()) == encode(value.data)
        except guest.UNREADABLE:
            pass


def nested(depth):
    return ["x" * 40_000] if depth == 1 else [nested(depth - 1)]


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize(
    ("fits", "past", "why"),
    [
        ([0] * 49_990, [0] * 50_001, "message_values"),
        (["a,b,[c"] * 20_000, [[]] * 50_001, "message_values"),
        (nested(20), nested(21), "message_depth"),
        ([*nested(1), nested(19)[0][0]], [*nested(1), json.loads("[" * 20 + "]" * 20)], "depth"),
        ("x" * 299_000, "\0" * 51_000, "message_bytes"),
        ([2**53 - 1] * 9000, [0] * 40_000 + [2**53], "beyond"),
    ],
    ids=range(6),
)
def test_a_value_past_a_limit_is_refused_and_the_next_message_is_read(name, fits, past, why):
    dialect, dump = DIALECTS[name]
    limits = Limits(message_values=50_000, message_depth=20, message_bytes=300_000)
    reply = dump([["call", 1, 1, "a.b", past], ["return", 1, fits]])
    call, answer = read(dialect, reply, limits)
    with pytest.raises(InvalidShape, match=why):
        replies.value_of(dialect, limits, call.arguments)
    assert replies.value_of(dialect, limits, answer.result).data == fits
