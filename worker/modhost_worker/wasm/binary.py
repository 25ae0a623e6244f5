"""Reading and editing the WebAssembly binary format."""

from collections.abc import Iterable, Iterator

HEADER_BYTES = 8
WASM_PAGE_BYTES = 1 << 16
IMPORT = 2
TABLE, MEMORY, GLOBAL, EXPORT, START, ELEMENT, CODE, DATA, DATA_COUNT = range(4, 13)

_END, _I32_CONST = 0x0B, 0x41
_ARITHMETIC = {0x6A: int.__add__, 0x6B: int.__sub__, 0x6C: int.__mul__}
_PASSIVE, _NAMES_ITS_MEMORY = 1, 2

Section = tuple[int, bytes]


def read_leb128(data: bytes, position: int) -> tuple[int, int]:
    """The unsigned number at `position`, and where it ends."""
    number = shift = 0
    while True:
        byte = data[position]
        number |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return number, position


def leb128(number: int) -> bytes:
    """Padded to five bytes, which read the same signed and unsigned below 2**31."""
    return bytes(number >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))


def sized(content: bytes) -> bytes:
    return leb128(len(content)) + content


def sections(binary: bytes) -> Iterator[Section]:
    """Those of a valid module or component."""
    position = HEADER_BYTES
    while position < len(binary):
        size, start = read_leb128(binary, position + 1)
        yield binary[position], binary[start : start + size]
        position = start + size


def with_sections(binary: bytes, replacements: Iterable[Section]) -> bytes:
    parts = (bytes([kind]) + sized(content) for kind, content in replacements)
    return b"".join([binary[:HEADER_BYTES], *parts])


def with_items(section: bytes, items: list[bytes]) -> bytes:
    """A section that is a list, with more at its end."""
    count, start = read_leb128(section, 0)
    return b"".join([leb128(count + len(items)), section[start:], *items])


def split_data(module: bytes) -> tuple[bytes, list[tuple[int, bytes]]]:
    """Take out the data that instantiating would copy into memory. Gives each part's address."""
    found = list(sections(module))
    section = dict(found).get(DATA, b"\0")
    count, position = read_leb128(section, 0)
    taken, left = [], []
    for _ in range(count):
        mode, position = read_leb128(section, position)
        if mode == _NAMES_ITS_MEMORY:
            _, position = read_leb128(section, position)
        address, position = (0, position) if mode == _PASSIVE else _evaluate(section, position)
        size, position = read_leb128(section, position)
        content, position = section[position : position + size], position + size
        if mode != _PASSIVE:
            taken.append((address, content))
        left.append(bytes([_PASSIVE]) + sized(content) if mode == _PASSIVE else b"\x01\0")
    # Only a module that counts its segments can name them, and then each must keep its number.
    counted = any(kind == DATA_COUNT for kind, _ in found)
    rest = with_items(b"\0", left if counted else [])
    edited = ((kind, rest if kind == DATA else content) for kind, content in found)
    return with_sections(module, edited), taken


def _evaluate(data: bytes, position: int) -> tuple[int, int]:
    """A constant i32 expression, unsigned, and where it ends. An imported global counts as 0."""
    stack: list[int] = []
    while (opcode := data[position]) != _END:
        if opcode in _ARITHMETIC:
            stack[-2:], position = [_ARITHMETIC[opcode](*stack[-2:]) % 2**32], position + 1
            continue
        number, end = read_leb128(data, position + 1)
        if data[end - 1] & 0x40:  # It is negative.
            number -= 1 << 7 * (end - position - 1)
        stack.append(number % 2**32 if opcode == _I32_CONST else 0)
        position = end
    return stack[0], position + 1


def flatten(size: int, data: list[tuple[int, bytes]]) -> bytearray:
    """The memory that `split_data`'s parts make. Raises ValueError if one does not fit."""
    memory = bytearray(size)
    for address, content in data:
        if address + len(content) > size:
            raise ValueError("out of bounds memory access")
        memory[address : address + len(content)] = content
    return memory


def initial_memory_bytes(module: bytes) -> int:
    """0 if it defines no memory."""
    section = dict(sections(module)).get(MEMORY, b"\0")
    count, position = read_leb128(section, 0)
    return read_leb128(section, position + 1)[0] * WASM_PAGE_BYTES if count else 0
