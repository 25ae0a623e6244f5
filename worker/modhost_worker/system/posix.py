"""The plain side of `system`, for macOS and any other POSIX system. It has no second wall."""

import os
import tempfile
import threading
import time
from pathlib import Path

MAP_NORESERVE = 0
MADV_NOHUGEPAGE: int | None = None

_PARENT_POLL_SECONDS = 0.5


def confine() -> dict[str, str]:
    return dict.fromkeys(("landlock", "seccomp"), "it needs Linux")


def restart_if_threaded(standard_input: int = 0) -> None:
    """No thread can be left outside a wall where there is none."""


def exit_with_parent() -> None:
    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], name="parent", daemon=True).start()


def cap_memory(size: int) -> None:
    """Elsewhere than on Linux, RLIMIT_DATA ignores mappings or counts reserved ones too."""


def memory_file(name: str) -> int:
    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())


def private_runs(address: int, size: int) -> list[tuple[int, int]] | None:
    """Only Linux tells. Callers then compare every page with what it was."""
    return None


def most_mappings() -> int:
    """Other systems state no limit, so Linux's usual one stands in."""
    return 65_530


def keep_freed_memory() -> None:
    """Only glibc has to be asked to."""


def trim_heap() -> None:
    """Only glibc has to be asked to give memory back."""


def has_acl(path: Path) -> bool:
    """On macOS, an access list does not change the meaning of the group's bits."""
    return False
