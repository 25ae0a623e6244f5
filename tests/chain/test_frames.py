"""The codec between the supervisor and a worker."""

import random
from contextlib import suppress

import msgpack
import msgspec
import pytest
from msgspec import inspect

from modhost_abi.wire import frames, stream

DIRECTIONS = [frames.ToWorker, frames.FromWorker]


def example(kind, rng):
    """A random value of a type that a frame may hold."""
    match kind:
        case inspect.StructType():
            return kind.cls(*(example(field.type, rng) for field in kind.fields))
        case inspect.UnionType():
            return example(rng.choice(kind.types), rng)
        case inspect.ListType():
            return [example(kind.item_type, rng) for _ in range(rng.randrange(3))]
        case inspect.VarTupleType():
            return tuple(example(kind.item_type, rng) for _ in range(rng.randrange(3)))
        case inspect.TupleType():
            return tuple(example(item, rng) for item in kind.item_types)
        case inspect.DictType():
            return {"key": example(kind.value_type, rng)}
        case inspect.LiteralType():
            return rng.choice(kind.values)
    choices = {
        inspect.IntType: [0, 1, 300, 2**53],
        inspect.FloatType: [0.0, 1.5],
        inspect.StrType: ["", "é\0", "x" * 40],
        inspect.BytesType: [b"", b"{}", bytes(range(256))],
        inspect.BoolType: [True, False],
        inspect.NoneType: [None],
    }
    return rng.choice(choices[type(kind)])


def one_of_each(direction, rng):
    kinds = inspect.type_info(direction).types
    sent = [example(kind, rng) for kind in kinds]
    return sent, b"".join(map(stream.record_of, sent))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("seed", range(5))
def test_frames_survive_a_split_at_every_offset(direction, seed):
    sent, data = one_of_each(direction, random.Random(seed))
    codec = stream.Inbox(direction, 1 << 20)
    for cut in range(len(data) + 1):
        assert codec.feed(data[:cut]) + codec.feed(data[cut:]) == sent


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_damaged_bytes_give_frames_or_a_broken_stream(direction):
    rng, broken = random.Random(0), 2000
    for _ in range(broken):
        data = bytearray(
            one_of_each(direction, rng)[1] if rng.random() < 0.2 else rng.randbytes(30)
        )
        data[rng.randrange(len(data))] = rng.randrange(256)
        with suppress(frames.BrokenStream):
            received = stream.Inbox(direction, 1 << 20).feed(data)
            assert all(isinstance(frame, frames.Frame) for frame in received)
            broken -= 1
    assert broken > 1000


@pytest.mark.parametrize(
    "data",
    [
        b"\xc1",
        b"\x91" * 5000,
        b"\xdd\xff\xff\xff\xff",
        b"\xc6\xff\xff\xff\xff" + bytes(1 << 20),
        b"\x81\x90\x00",
        msgpack.packb(["Nothing"]),
        msgpack.packb(["Ping", "1"]),
        msgpack.packb(["Registered", 1, "text for bytes"]),
        msgspec.msgpack.encode(frames.Forget([1])),  # It goes the other way.
    ],
    ids=range(9),
)
def test_garbage_is_a_broken_stream(data):
    with pytest.raises(frames.BrokenStream):
        stream.Inbox(frames.FromWorker, 1 << 20).feed(b"\x01" + len(data).to_bytes(4) + data)


def test_small_frames_pass_large_ones_and_each_tenant_keeps_its_order():
    rng, outbox = random.Random(0), stream.Outbox()
    inbox, sent, received = stream.Inbox(frames.ToWorker, 1 << 22), [], []
    for id in range(120):
        tenant = rng.randrange(3)
        size = rng.choice([0, 100, 100_000, stream.RECORD_BYTES, 1_000_000]) * bool(tenant)
        sent.append(frames.Answer(tenant, id, rng.randbytes(size)))
        outbox.put(stream.encode(sent[-1]), str(tenant))
        while not outbox.is_empty and (id == 119 or outbox.bytes_for("0") or rng.random() < 0.3):
            data = outbox.take()
            cut = rng.choice([3, rng.randrange(len(data))])
            received += inbox.feed(data[:cut]) + inbox.feed(data[cut:])
    assert received != sent
    assert sorted(received, key=lambda each: each.environment) == sorted(
        sent, key=lambda each: each.environment
    )
