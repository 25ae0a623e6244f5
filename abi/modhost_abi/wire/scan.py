"""What is known of a mod without running it, whatever its language."""

from typing import Any, Literal

import msgspec

from modhost_abi.limits import Limits

LENGTH_BYTES = 4  # Of the big-endian length before each message to and from the helper process.
# A script that imports one of these files gets its text.
TEXT_SUFFIXES = (".txt", ".md", ".yaml", ".yml", ".toml", ".csv", ".html", ".xml", ".sql", ".j2")
_MOST_NAMES = 1024  # In each of a scan's lists.
_MOST_BYTES = 1 << 20
MANIFEST = ".claude-plugin/plugin.json"
_ADDED_TO_THE_SCAN = (
    *("env_reads", "env_writes", "state_reads", "state_writes"),
    *("commands", "tools", "next_to"),
)


class Problem(msgspec.Struct):
    """`message` says what is wrong and what to write instead. A warning does not stop a load."""

    file: str
    line: int
    message: str
    warning: bool = False
    # The list in the manifest that would make it no problem, as the scan then need not follow it.
    unless: Literal["", "calls", "events"] = ""

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class ScannedHook(msgspec.Struct):
    pattern: str
    file: str = ""
    line: int = 0
    matcher: dict[str, Any] | None = None  # None also where the source does not spell it out.
    catches: bool = False


class Scan(msgspec.Struct):
    hooks: list[ScannedHook] = []
    calls: list[str] = []  # Each `noun.method`, sorted.
    env_reads: list[str] = []
    env_writes: list[str] = []
    child_env: list[str] = []  # Literal names of the variables that it gives to programs.
    state_reads: list[tuple[str, str]] = []  # (plugin, key)
    state_writes: list[tuple[str, str]] = []
    commands: list[str] = []  # Literal names given to `command.register`.
    tools: list[str] = []  # Literal names given to `tool.register`.
    next_to: list[str] = []
    reads_trace: bool = False  # Traces cost time, so they are kept only where one may be read.
    problems: list[Problem] = []
    observer: bool = False  # A compiled mod's declaration says so.

    @property
    def events(self) -> list[str]:
        return list(dict.fromkeys(hook.pattern for hook in self.hooks))

    @property
    def errors(self) -> list[Problem]:
        """The problems that stop a load."""
        return [problem for problem in self.problems if not problem.warning]

    def excess(self, limits: Limits) -> str | None:
        """Why it is too large to be judged, which happens unmetered on the embedder's loop."""
        if len(self.hooks) > limits.hooks:
            return f"it has {len(self.hooks):,} hooks; Limits.hooks is {limits.hooks:,}"
        for what, names in (
            ("methods of $", self.calls),
            ("variables", {*self.env_reads, *self.env_writes, *self.child_env}),
            ("state keys", {*self.state_reads, *self.state_writes}),
            ("commands", self.commands),
            ("tools", self.tools),
        ):
            if len(names) > (most := max(_MOST_NAMES, limits.registrations)):
                return f"it names {len(names):,} {what}, and the most is {most:,}; split the mod"
        return size_fault(len(msgspec.json.encode(self)), limits)


def size_fault(size: int, limits: Limits) -> str | None:
    """Why a scan whose JSON has this many bytes is too large."""
    if size > (most := max(_MOST_BYTES, limits.file_bytes)):
        return f"its matchers and names are over {most:,} bytes together; shorten them"
    return None


class Declared(msgspec.Struct, forbid_unknown_fields=True, frozen=True, rename="camel"):
    """What a manifest says that its mod uses. None leaves that part to the scan."""

    events: tuple[str, ...] | None = None
    calls: tuple[str, ...] | None = None
    env_reads: tuple[str, ...] = ()
    env_writes: tuple[str, ...] = ()
    state_reads: tuple[tuple[str, str], ...] = ()
    state_writes: tuple[tuple[str, str], ...] = ()
    commands: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    next_to: tuple[Literal["user", "append", "builtin", "core"], ...] = ()
    reads_trace: bool = False

    def over(self, scan: Scan) -> Scan:
        """What the mod is held to: the scan, with the lists that are declared in place of its."""
        problems = [
            _with_remedy(problem)
            for problem in scan.problems
            if not problem.unless or getattr(self, problem.unless) is None
        ]
        added: dict[str, Any] = {
            name: sorted({*getattr(scan, name), *declared})
            for name in _ADDED_TO_THE_SCAN
            if (declared := getattr(self, name))
        }
        if self.events is not None:
            added["hooks"] = [ScannedHook(event, MANIFEST) for event in dict.fromkeys(self.events)]
            problems += _left_out("events", scan.events, self.events)
        if self.calls is not None:
            added["calls"] = sorted(set(self.calls))
            problems += _left_out("calls", scan.calls, self.calls)
        reads_trace = scan.reads_trace or self.reads_trace
        return msgspec.structs.replace(scan, **added, reads_trace=reads_trace, problems=problems)


def _with_remedy(problem: Problem) -> Problem:
    if not problem.unless:
        return problem
    remedy = (
        f'or list its {problem.unless} in the manifest: "modhost": {{"{problem.unless}": [...]}}'
    )
    return Problem(problem.file, problem.line, f"{problem.message}; {remedy}")


def _left_out(field: str, seen: list[str], declared: tuple[str, ...]) -> list[Problem]:
    names = ", ".join(sorted(set(seen) - set(declared)))
    message = f'the code uses {names:.300}, which "{field}" leaves out and the host will refuse'
    return [Problem(MANIFEST, 0, message, warning=True)] if names else []


class Source(msgspec.Struct):
    """A mod's files as they were read. Paths are relative to its folder, with forward slashes."""

    language: str  # "python", "javascript" or "wasm"
    entry: str
    files: dict[str, bytes]
    test: bool = False  # JavaScript: `entry` is a test file, which is compiled but not scanned.
    declared: Declared = Declared()
    left_out: dict[str, str] = {}  # Why each of its other files is not in `files`.
    rehearsal: bool = False  # Python: loading also runs the imports that are inside functions.


class Prepared(msgspec.Struct):
    """A mod's code as its runtime takes it."""

    scan: Scan
    entry: str = ""
    files: dict[str, str] = {}  # JavaScript: the modules, compiled and with imports resolved.
    binary: bytes = b""  # WASM: the module, compiled by the host's own engine.
    lines: dict[str, list[int]] = {}  # For each of `files`, the author's line of each of its lines.
    maps: dict[str, str] = {}  # For those of `files` that are bundles, where their code came from.

    def within(self, limits: Limits) -> "Prepared":
        """Itself, or only the problem if its scan is too large."""
        why = self.scan.excess(limits)
        return self if why is None else Prepared(Scan(problems=[Problem(self.entry, 0, why)]))
