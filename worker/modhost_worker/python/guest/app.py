"""What componentize-py imports before it takes the snapshot from which every instance starts."""

import gc
import importlib
import sys
from importlib.machinery import PathFinder

from .confine import confine, shorten_seed
from .importer import LibraryFinder, install_modhost
from .port import Guest
from .warm import warm_up

# In the snapshot a module is shared by all instances. Imported later, it costs each its own copy.
_COMMON = """
    _strptime base64 binascii bisect calendar collections.abc contextlib copy csv dataclasses
    datetime decimal difflib encodings.ascii encodings.idna encodings.latin_1 encodings.utf_8_sig
    encodings.utf_16 enum fnmatch fractions functools hashlib heapq hmac html ipaddress itertools
    json linecache math operator pathlib posixpath pprint random re secrets shlex statistics
    string struct textwrap tomllib traceback typing unicodedata urllib.parse uuid warnings zlib
    __future__
"""
# componentize-py imports these after this module, by when there are no files.
_BINDINGS = """
    componentize_py_types componentize_py_async_support.futures
    componentize_py_async_support.streams wit_world
"""


_OPEN_RUN_BYTES = 256 << 10
_plugs: list[object] = [None] * 1_000_000


def _plug_holes() -> None:
    """Fill the small gaps in the heap. An instance that allocated in them would copy a page for
    each; now its objects lie side by side. The allocator uses up the smallest gaps first."""
    run_start = last = 0
    for index in range(len(_plugs)):
        _plugs[index] = plug = object()
        if not 0 < id(plug) - last <= 64:
            run_start = id(plug)
        last = id(plug)
        if last - run_start > _OPEN_RUN_BYTES:
            break


def _prepare() -> Guest:
    for name in _BINDINGS.split() + _COMMON.split():
        importlib.import_module(name)
    library = LibraryFinder()
    sys.meta_path[sys.meta_path.index(PathFinder)] = library
    install_modhost()
    confine()
    shorten_seed()
    warm_up()
    guest = Guest()
    guest.install()
    gc.collect()
    gc.freeze()  # A collection would otherwise write to, and so copy, every page of the snapshot.
    _plug_holes()
    return guest


class WitWorld:
    step = staticmethod(_prepare().step)
