"""Reading the WebAssembly binary format."""


def read_leb128(data: bytes, position: int) -> tuple[int, int]:
    """The unsigned number at `position`, and where it ends."""
    number = shift = 0
    while True:
        byte = data[position]
        number |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return number, position
