"""Edits the QuickJS binary, and makes the image of its booted heap."""

from modhost_worker.wasm import binary as wasm
from modhost_worker.wasm.bindings import BindingsError

_SHA256 = "647ab11ae29cc6d39a6d17d3aa1e7a6a0b5fb9c44b4864475a18bc644f926050"
_TABLE_SLOTS = 609 + 2  # Its own, and two for glue.wat.
_GLUE_BYTES = 40  # The handles that glue.wat keeps.
_STACK_TOP = 1 << 20
_WASI_CLOCK, _GLUE_CLOCK = b"\x16wasi_snapshot_preview1\x0eclock_time_get", b"\x03env\x0ahost_clock"
# js_compile_regexp's `br_table` over the flags s to y. Label 8 throws "invalid flags".
#                             op  n  s  t  u  v  w  x  y  default
_FLAGS_WITH_V = bytes.fromhex("0e 07 03 08 04 05 08 08 06 08")
_FLAGS_SANS_V = bytes.fromhex("0e 07 03 08 04 08 08 08 06 08")


def fitted_to_glue(binary: bytes) -> bytes:
    """Export the function table, with room for the glue's functions, and take the time from it."""
    import hashlib  # Slow to import, and only a build needs it.

    if hashlib.sha256(binary).hexdigest() != _SHA256:
        raise BindingsError(
            "the QuickJS binary is not the one that modhost was written for; "
            "reinstall quickjs-rs==0.2.6"
        )
    sections = dict(wasm.sections(binary))
    sections[wasm.IMPORT] = sections[wasm.IMPORT].replace(_WASI_CLOCK, _GLUE_CLOCK)
    sections[wasm.TABLE] = b"\x01\x70\x01" + wasm.leb128(_TABLE_SLOTS) * 2
    table = wasm.sized(b"functions") + b"\x01\x00"
    sections[wasm.EXPORT] = wasm.with_items(sections[wasm.EXPORT], [table])
    return wasm.with_sections(binary, sections.items())


def without_v_flag(binary: bytes) -> bytes:
    """Make the regex flag `v` a SyntaxError, since QuickJS accepts it and then matches wrongly.

    A wrapper around `RegExp` would be paid for by every pattern that is built, split on or copied.
    """
    sections = dict(wasm.sections(binary))
    before, after = sections[wasm.CODE].split(_FLAGS_WITH_V)
    sections[wasm.CODE] = before + _FLAGS_SANS_V + after
    return wasm.with_sections(binary, sections.items())


def split_memory(binary: bytes, memory: bytes) -> tuple[bytes, bytes]:
    """The binary without its data, and the image that its instances start from instead."""
    sections = dict(wasm.sections(wasm.split_data(binary)[0]))
    sections[wasm.MEMORY] = b"\x01\x00" + wasm.leb128(len(memory) // wasm.WASM_PAGE_BYTES)
    image = memory[:_GLUE_BYTES].ljust(_STACK_TOP, b"\0") + memory[_STACK_TOP:]
    return wasm.with_sections(binary, sections.items()), image
