"""`Host`, `Session` and `Mod` for programs without an event loop. Any thread may use them.

They take what their async namesakes take, with plain functions for callbacks. A dispatch's `core`
runs in the caller's thread; `ask`, providers and listeners run in the host's threads.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from modhost.blocking._host import Host

# These stand on the supervisor, which a host imports while its first worker starts.
if TYPE_CHECKING:
    from modhost.blocking._session import Mod, Session, Turn, on_loop
    from modhost.blocking._tenant import Tenant
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'modhost.blocking' has no attribute {name!r}")
        module = "_tenant" if name == "Tenant" else "_session"
        globals()[name] = found = getattr(import_module(f"{__name__}.{module}"), name)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = ["Host", "Mod", "Session", "Tenant", "Turn", "on_loop"]
