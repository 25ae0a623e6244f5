"""Stand-ins for standard modules that a sandbox lacks, for libraries that import them regardless.

PyJWT, for one, imports `ssl` for a client that a mod never uses. An import inside a `try` still
fails, so that a library's own fallback is taken.
"""

import dis
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import NoReturn

from .sources import VENDOR

_NAMES = "ssl", "bz2", "lzma"


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> type:
        """Each member is a class, which can be annotated with, caught or extended, but not used."""
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*_: object, **__: object) -> NoReturn:
            raise NotImplementedError(f"{self.__name__}.{name} is not in a mod's sandbox")

        member = vars(self)[name] = type(name, (Exception,), {"__init__": refuse})
        return member


class _Loader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def find_stand_in(name: str, frame: FrameType | None) -> ModuleSpec | None:
    """For each module that is looked for. `frame` is in the import system."""
    for each in _NAMES:  # The next library to import one must be asked about afresh.
        if isinstance(sys.modules.get(each), _StandIn):
            del sys.modules[each]
    if name not in _NAMES:
        return None
    while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if frame is None or not frame.f_code.co_filename.startswith(VENDOR):
        return None
    handlers = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined, unused-ignore]
    if any(each.start <= frame.f_lasti < each.end for each in handlers):
        return None
    return ModuleSpec(name, _Loader())  # type: ignore[arg-type]
