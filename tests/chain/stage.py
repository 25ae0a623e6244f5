"""Puppets: one mod in each runtime, which does what a script tells it to.

A script is a list of steps, found under the hook's role in the event's `do` field, or else in the
mod's options. The role of mod `a`'s first hook is `a`, of its second `a_inner`, and of their
handlers `a_catch` and `a_inner_catch`. A hook without a script makes a tail call. One that gets to
the end of its script returns the last thing that it got.

    next [patch], tail [patch]   call `next`, with `patch` laid over the event
    only e                       call `next` with just this
    both [patch], start          call it twice at once; call it and do not wait
    to, append                   `next.to` the core, or the append tier
    try                          from here on, get {"result": {"caught": why}} for a rejection
    call e, sleep ms, spin ms    `$.test.call(e)`, `$.clock.sleep(ms)`, keep the CPU busy
    tag                          make the result [own name, the result so far]
    echo field, context, trace   get that as the result
    return [value], throw        end
"""

import importlib.util
import json
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from modhost import Grants

RUNTIMES = ("native", "python", "javascript", "c")
SANDBOXED = RUNTIMES[1:]
PUPPETS = Path(__file__).with_name("puppets")

_SUFFIXES = {"native": ".py", "python": ".py", "javascript": ".js", "c": ".wasm"}
_PYTHON_HOOK = """
    @on({pattern}{matcher})
    async def hook{role}(api, e, next):
        script = script_of(e, options, "{role}")
        if not script:
            return await next(e)
        return await act(api, e, next, options["name"], script)
"""
_PYTHON_HANDLER = """
    @hook{role}.catch
    async def failed{role}(api, e, next):
        return await act(api, e, next, options["name"], script_of(e, options, "{role}_catch"))
"""
_JAVASCRIPT_HOOK = """
  on({pattern}{matcher}, ($, e, next) => {{
    const script = scriptOf(e, options, "{role}");
    if (!script) return next(e);
    return act($, e, next, options.name, script);
  }})"""
_JAVASCRIPT_HANDLER = """
    .catch(($, e, next) => act($, e, next, options.name, scriptOf(e, options, "{role}_catch")))"""


class On(NamedTuple):
    pattern: str = "tool.call"
    matcher: dict | None = None
    catches: bool = False


def script(*steps):
    """From "next", ("sleep", 5) and so on."""
    return [[step, None] if isinstance(step, str) else list(step) for step in steps]


def do(**roles):
    """The part of an event that gives each role its script, which may be a single step."""
    lists = {role: steps if isinstance(steps, list) else [steps] for role, steps in roles.items()}
    return {"do": {role: script(*steps) for role, steps in lists.items()}}


class Core:
    """Records its runs, and answers with the event's command."""

    def __init__(self):
        self.seen = []

    async def __call__(self, e):
        self.seen.append(e)
        return {"result": e.get("command")}

    @property
    def commands(self):
        return [e["command"] for e in self.seen]


class Stage:
    """A session to load puppets in. `on_call(e)` serves `$.test.call`."""

    def __init__(self, host, folder, wasm, **options):
        self.core = Core()
        self.calls = []
        self.notices = []
        self.on_call = None
        self.session = host.session(
            "acme", provide={"test.call": self._call}, on_notice=self.notices.append, **options
        )
        self._folder = folder
        self._wasm = wasm

    async def _call(self, caller, e):
        self.calls.append(e)
        return await self.on_call(e) if self.on_call else "served"

    @property
    def failures(self):
        return [(n.mod, n.details["cause"]) for n in self.notices if n.kind == "failure"]

    async def run(self, core=None, trace=None, fields=(), **roles):
        """Dispatch a tool call, with these scripts."""
        e = {"tool": "Bash", "command": "ls", **dict(fields), **do(**roles)}
        return await self.session.dispatch("tool.call", e, core or self.core, trace=trace)

    async def puppet(self, runtime, name="a", *hooks, features=(), scripts=(), **options):
        hooks = hooks or [On()]
        if runtime == "c":
            source = self._wasm + _declaration(hooks, features)
        else:
            source = _puppet_text(runtime, hooks, features)
        settings = {"name": name, **do(**dict(scripts))["do"]}
        return await self.load(runtime, name, source, options=settings, **options)

    async def load(self, runtime, name, source, depends=(), observer=False, **options):
        """Load source text, or the bytes of a module."""
        manifest = {"dependencies": list(depends)} if depends else {}
        manifest |= {"modhost": {"observer": True}} if observer else {}
        path = self._write(name, _SUFFIXES[runtime], source, manifest)
        options.setdefault("grants", Grants(calls=["test.call"]))
        if runtime == "native":
            return await self.session.load(_register_of(path), name=name, **options)
        return await self.session.load(path.parents[1] if manifest else path, **options)

    def _write(self, name, suffix, source, manifest):
        folder = self._folder / name
        files = {f"hooks/{name}{suffix}": source}
        if manifest:
            files[".claude-plugin/plugin.json"] = json.dumps({"name": name, **manifest})
            files["hooks/hooks.json"] = json.dumps({"modules": [f"./{name}{suffix}"]})
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
            (folder / path).write_bytes(data)
        return folder / f"hooks/{name}{suffix}"


def _register_of(path):
    spec = importlib.util.spec_from_file_location(f"native_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module.register


def _puppet_text(runtime, hooks, features):
    lines = (PUPPETS / f"puppet{_SUFFIXES[runtime]}").read_text().splitlines(keepends=True)
    unwanted = tuple(f" if {each}\n" for each in ("managed", "tracing") if each not in features)
    text = "".join(line for line in lines if not line.endswith(unwanted))
    python = runtime != "javascript"
    text += "\ndef register(on, options):" if python else "export function register(on, options) {"
    for role, (pattern, matcher, catches) in zip(("", "_inner"), hooks, strict=False):
        literal = "" if matcher is None else ", " + (repr if python else json.dumps)(matcher)
        template = _PYTHON_HOOK if python else _JAVASCRIPT_HOOK
        template += (_PYTHON_HANDLER if python else _JAVASCRIPT_HANDLER) * catches
        text += template.format(pattern=json.dumps(pattern), matcher=literal, role=role)
    return text if python else text + "\n}\n"


def _declaration(hooks, features):
    """A custom section, so that the one compiled module serves every test."""
    declared = {
        "kind": "observer" if "observer" in features else "guard",
        "hooks": [hook._asdict() for hook in hooks],
        "calls": ["test.call", "clock.sleep"],
        "nextTo": ["append", "core"] * ("managed" in features),
        "readsTrace": "tracing" in features,
    }
    body = b"\x07modhost" + json.dumps(declared).encode() + b"\n"
    return bytes([0, len(body) & 127 | 128, len(body) >> 7]) + body
