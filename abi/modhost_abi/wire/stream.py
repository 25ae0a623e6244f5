"""Frames as bytes on the one socket that all tenants share.

Each record is a marker, a four-byte length and that much msgpack. A large frame goes as several
records, so that other tenants' frames can pass it. One tenant's frames keep their order.
"""

from collections import deque
from struct import Struct
from typing import Any

import msgspec

from modhost_abi.wire.frames import BrokenStream, Frame

RECORD_BYTES = 128 << 10
_FIRST_BYTES = 8 << 10
_WHOLE, _PIECE, _LAST_PIECE = 1, 2, 3
_MALFORMED = ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError
_HEADER = Struct(">BI")
_HEADER_BYTES = _HEADER.size

encode = msgspec.msgpack.Encoder(enc_hook=memoryview).encode  # The hook is for `Value`.


def record_of(frame: Frame) -> bytes:
    data = encode(frame)
    return _HEADER.pack(_WHOLE, len(data)) + data


class Outbox:
    """Encoded frames that have yet to be written, in a queue for each tenant."""

    def __init__(self) -> None:
        self.is_empty = True
        self._first = b""  # Whole records that go ahead of all the queues.
        self._queues: dict[str | None, deque[bytes]] = {}  # The one to serve next is first.
        self._sizes: dict[str | None, int] = {}
        self._split: str | None = None  # While `_offset`: the tenant whose frame is going out.
        self._offset = 0

    def put(self, data: bytes, tenant: str | None) -> None:
        """Frames of no tenant keep their order only among themselves."""
        size, self.is_empty = len(data), False
        if not self._queues and size + len(self._first) < _FIRST_BYTES:
            self._first += _HEADER.pack(_WHOLE, size) + data
        elif tenant in self._queues:
            self._queues[tenant].append(data)
            self._sizes[tenant] += size
        else:
            self._queues[tenant], self._sizes[tenant] = deque((data,)), size

    @property
    def is_small(self) -> bool:
        return not self._queues and len(self._first) < _FIRST_BYTES // 4

    def bytes_for(self, tenant: str) -> int:
        """Those that wait in its queue."""
        return self._sizes.get(tenant, 0)

    def take(self) -> bytes:
        """The next records to write: some of each tenant's in turn."""
        first, self._first = self._first, b""
        if not self._queues:
            self.is_empty = True
            return first
        records: list[bytes | memoryview] = [first]
        total = 0
        for tenant in [*self._queues]:
            queue, size, taken = self._queues.pop(tenant), self._sizes.pop(tenant), 0
            while queue and taken < RECORD_BYTES:
                if (length := len(queue[0])) <= RECORD_BYTES:
                    records += _HEADER.pack(_WHOLE, length), queue.popleft()
                elif not self._offset or self._split == tenant:
                    length = self._take_piece(tenant, queue, records)
                else:
                    break  # The reader puts only one frame together at a time.
                taken += length
            if queue:
                self._queues[tenant], self._sizes[tenant] = queue, size - taken
            if (total := total + taken) > 2 * RECORD_BYTES:
                break
        self.is_empty = not self._queues
        return b"".join(records)

    def _take_piece(self, tenant: str | None, queue: deque[bytes], records: list[Any]) -> int:
        piece = memoryview(queue[0])[self._offset : self._offset + RECORD_BYTES]
        self._split, self._offset = tenant, self._offset + len(piece)
        if self._offset == len(queue[0]):
            self._offset = 0
            queue.popleft()
        records += _HEADER.pack(_PIECE if self._offset else _LAST_PIECE, len(piece)), piece
        return len(piece)


class Inbox:
    """`kinds` is `ToWorker` or `FromWorker`."""

    def __init__(self, kinds: Any, max_frame_bytes: int) -> None:
        self.largest = 0  # Of the frames that `feed` last gave.
        self._decode = msgspec.msgpack.Decoder(kinds).decode
        self._max_frame_bytes = max_frame_bytes
        self._rest = b""  # The start of a header, or of a whole frame's record.
        self._pieces = bytearray()
        self._owed = 0  # Of the piece that is arriving.
        self._is_last = False

    def feed(self, data: bytes | memoryview) -> list[Any]:
        """The frames that `data` completes, with every field checked against its type."""
        try:
            length = self.largest = len(data) - _HEADER_BYTES
            if 0 < length <= RECORD_BYTES and not (self._rest or self._owed):
                if _HEADER.unpack_from(data) == (_WHOLE, length):  # Most often, it is one frame.
                    return [self._decode(data[_HEADER_BYTES:])]
            return self._split(memoryview(self._rest + data) if self._rest else data)
        except _MALFORMED as error:
            raise BrokenStream(f"a malformed frame: {error!r:.200}") from None

    def _split(self, data: bytes | memoryview) -> list[Any]:
        frames, position, end = [], 0, len(data)
        self.largest = 0
        while position < end:
            if self._owed:
                self._pieces += (piece := data[position : position + self._owed])
                position += len(piece)
                self._owed -= len(piece)
                if self._is_last and not self._owed:
                    whole, self._pieces = self._pieces, bytearray()
                    self.largest = max(self.largest, len(whole))
                    frames.append(self._decode(whole))
                continue
            if not _WHOLE <= data[position] <= _LAST_PIECE:
                raise ValueError("no record starts like that")
            if (start := position + _HEADER_BYTES) > end:
                break
            marker, length = _HEADER.unpack_from(data, position)
            if not 0 < length <= RECORD_BYTES or len(self._pieces) > self._max_frame_bytes:
                raise ValueError("it is too long")
            if marker != _WHOLE:
                position, self._owed, self._is_last = start, length, marker == _LAST_PIECE
            elif start + length > end:
                break
            else:
                frames.append(self._decode(data[start : (position := start + length)]))
                if length > self.largest:
                    self.largest = length
        self._rest = bytes(data[position:]) if position < end else b""
        return frames
