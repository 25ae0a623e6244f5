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
    return guest


class WitWorld:
    step = staticmethod(_prepare().step)
