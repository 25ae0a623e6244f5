"""What componentize-py imports before it takes the snapshot from which every instance starts."""

import gc
import importlib
import sys
from importlib.machinery import PathFinder

from _mailbox import listen  # type: ignore[import-not-found]

from .snapshot import Library, immortalize_all, plug_gaps
from .zones import install_zones, read_zones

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
# Left free in the heap, so that a small mod never grows its memory: a grown one is not reused.
_HEADROOM_BYTES = 2 << 20


def _prepare() -> object:
    zones = read_zones()  # First, so that compiling the library reuses the memory that this frees.
    library = Library()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), library)
    gc.collect()
    plug_gaps()

    # Imported only now, so that their code is not strewn among what compiling left behind.
    from . import filesystem
    from .confine import confine
    from .formats import mend_strftime
    from .importer import install_modhost
    from .port import Guest
    from .seeding import seed_on_first_use
    from .warm import warm_up

    seed_on_first_use()  # Before any module takes one of its functions by name.
    mend_strftime()
    for name in _BINDINGS.split() + _COMMON.split():
        importlib.import_module(name)
    install_zones(zones)
    library.drop_imported()
    sys.meta_path.remove(PathFinder)
    sys.path.clear()  # From now on it names folders of the mod's.
    install_modhost()
    confine()
    filesystem.install()
    immortalize_all()  # Before the warm-up too, as bytecode adapts to which constants are mortal.
    warm_up()
    immortalize_all()
    plug_gaps()
    guest = Guest()
    guest.install()
    bytearray(_HEADROOM_BYTES)
    gc.freeze()  # A collection would otherwise write to, and so copy, every page of the snapshot.
    return guest.step


listen(_step := _prepare())


class WitWorld:
    """The world's one export is `_mailbox`'s."""
