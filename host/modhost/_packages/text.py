"""Turning a mod's files into text."""

import codecs
import io
import tokenize

from modhost._base.errors import LoadError

# Made for host names; on a whole file they take quadratic time.
_SLOW_CODECS = ("idna", "punycode")


def decode_utf8(file: str, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LoadError(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None


def python_as_utf8(file: str, data: bytes) -> bytes:
    """Python source as the interpreter would read it, by its byte-order mark or coding line."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        if codecs.lookup(encoding).name in _SLOW_CODECS:
            raise LookupError(f"{encoding} is not an encoding for files")
        return data.decode(encoding).encode()
    except (SyntaxError, LookupError, ValueError) as error:
        raise LoadError(f"{file}: {str(error)[:200]}; save the file as UTF-8") from None
