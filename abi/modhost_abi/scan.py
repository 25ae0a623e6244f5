"""What is known of a mod without running it, whatever its language."""

from typing import Any

import msgspec


class Problem(msgspec.Struct):
    """`message` says what is wrong and what to write instead. A warning does not stop a load."""

    file: str
    line: int
    message: str
    warning: bool = False

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class ScannedHook(msgspec.Struct):
    pattern: str
    file: str = ""
    line: int = 0
    matcher: dict[str, Any] | None = None  # None also where the source does not spell it out.
    catches: bool = False
    # The source plainly passes `e` on untouched, once, and returns what `next` gave.
    passive: bool = False


class Scan(msgspec.Struct):
    hooks: list[ScannedHook] = []
    calls: list[str] = []  # Each `noun.method`, sorted.
    env_reads: list[str] = []
    env_writes: list[str] = []
    state_reads: list[tuple[str, str]] = []  # (plugin, key)
    state_writes: list[tuple[str, str]] = []
    commands: list[str] = []  # Literal names given to `command.register`.
    tools: list[str] = []  # Literal names given to `tool.register`.
    next_to: list[str] = []
    reads_trace: bool = False  # Traces cost time, so they are kept only where one may be read.
    problems: list[Problem] = []

    @property
    def events(self) -> list[str]:
        return list(dict.fromkeys(hook.pattern for hook in self.hooks))


class Source(msgspec.Struct):
    """A mod's code as it was read. Paths are relative to its folder, with forward slashes."""

    language: str  # "python", "javascript" or "wasm"
    entry: str
    files: dict[str, bytes]
    test: bool = False  # JavaScript: `entry` is a test file, which is compiled but not scanned.


class Prepared(msgspec.Struct):
    """A mod's code as its runtime takes it."""

    scan: Scan
    entry: str = ""
    files: dict[str, str] = {}  # JavaScript: the modules, compiled and with imports resolved.
    binary: bytes = b""  # WASM: the module, compiled by the host's own engine.
    lines: dict[str, list[int]] = {}  # For each of `files`, the author's line of each of its lines.
