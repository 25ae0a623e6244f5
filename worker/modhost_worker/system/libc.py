"""Calls into Linux's C library that Python does not wrap, or that some builds of it lack."""

import ctypes
import os

library = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | bytes) -> int:
    """Call a function that returns a negative number and sets errno when it fails."""
    words = (each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments)
    result: int = getattr(library, name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
