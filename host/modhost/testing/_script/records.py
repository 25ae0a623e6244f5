"""What a test file declares, and what comes of each test."""

from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import msgspec

from modhost._base.records import Tier

TEST_MOD = "test"


class InlineMod(msgspec.Struct):
    name: str
    source: str
    tier: Tier = "user"


class Test(msgspec.Struct, rename="camel"):
    title: str
    plugins: list[InlineMod]
    timeout_ms: Annotated[float, msgspec.Meta(gt=0)] = 5_000
    options: dict[str, Any] = {}


class FileDeclaration(msgspec.Struct):
    handle: int  # Of the function that runs a test, given its index.
    tests: list[Test]
    tier: Tier = "user"


@dataclass(frozen=True)
class Verdict:
    title: str
    faults: tuple[str, ...] = ()  # None, if it passed.
    reports: tuple[str, ...] = ()  # The hooks that failed meanwhile, and why.
    ms: float = 0


class Listener(Protocol):
    """All the text that it gets is as a mod or a test wrote it."""

    def on_file(self, path: str) -> None: ...

    def on_output(self, text: str) -> None: ...

    def on_verdict(self, verdict: Verdict) -> None: ...
