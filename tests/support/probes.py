"""Sandboxed mods that make whatever `$` call a test asks for, and a host to share."""

import json
import textwrap
import uuid

import anyio
import pytest

from modhost import Host, Limits

LIMITS = Limits(
    fs_bytes=400,
    http_bytes=50_000,
    process_output_bytes=300_001,
    processes=2,
    store_bytes=2_000,
    state_bytes=2_000,
    env_bytes=1_000,
    registrations=4,
    model_tokens=2_000,
    session_messages=3,
)

_PYTHON = """
async def drain(stream):
    return [[chunk async for chunk in stream], await stream.result]

def register(on, options):
{hooks}
    @on("probe.run", {{"mod": "{name}"}})
    async def probe(api, e, next):
        a = e["arguments"]
        try:
            if not e["step"]:
                return {{}}
{steps}
        except Exception as error:
            return {{"error": [str(error), getattr(error, "code", None)]}}
"""
_PYTHON_STEP = """\
            if e["step"] == "{step}":
                return {{"value": await {code}}}"""
_JAVASCRIPT = """
export function register(on, options) {{
{hooks}
  on("probe.run", {{ mod: "{name}" }}, async ($, e) => {{
    const a = e.arguments
    try {{
{steps}
    }} catch (error) {{
      return {{ error: [error.message, error.code ?? null] }}
    }}
  }})
}}
"""
_JAVASCRIPT_STEP = '      if (e.step === "{step}") return {{ value: (await {code}) ?? null }}'


class Rejected(Exception):
    def __init__(self, message, code):
        super().__init__(message)
        self.code = code


class Probe:
    """`await probe("fs.read", path)` gives the call's value, or raises `Rejected`."""

    def __init__(self, session, mod):
        self.session = session
        self.mod = mod

    async def __call__(self, step, *arguments):
        e = {"mod": self.mod.name, "step": step, "arguments": list(arguments)}
        answer = await self.session.dispatch("probe.run", e)
        if "error" in answer:
            raise Rejected(*answer["error"])
        return answer["value"]

    async def code(self, step, *arguments):
        with pytest.raises(Rejected) as rejection:
            await self(step, *arguments)
        return rejection.value.code


def probe_source(name, calls, steps, hooks="", js=False):
    steps = {call: f"$.{call}(...a)" if js else f"api.{call}(*a)" for call in calls} | steps
    whole, each = (_JAVASCRIPT, _JAVASCRIPT_STEP) if js else (_PYTHON, _PYTHON_STEP)
    lines = "\n".join(each.format(step=step, code=code) for step, code in steps.items())
    hooks = textwrap.indent(textwrap.dedent(hooks), "    ")
    return whole.format(name=name, steps=lines, hooks=hooks)


def hooks_source(hooks):
    """A Python mod, given the body of its `register`."""
    return "def register(on, options):\n" + textwrap.indent(textwrap.dedent(hooks), "    ")


def write_folder(write, name, files, **manifest):
    """A mod's folder. The first of `files` is its hooks module."""
    for file, text in files.items():
        write(f"{name}/hooks/{file}", text)
    write(f"{name}/.claude-plugin/plugin.json", json.dumps({"name": name, **manifest}))
    listing = write(f"{name}/hooks/hooks.json", json.dumps({"modules": [next(iter(files))]}))
    return listing.parent.parent


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


def probing_host(**settings):
    host = Host(**{"limits": LIMITS, "store": "sqlite://", **settings})
    host.declare("probe.run")
    return host


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def host():
    async with probing_host() as host:
        yield host


@pytest.fixture
def notices():
    return []


@pytest.fixture
async def open_session(host, notices, tmp_path):
    """Opens sessions that end with the test. By default they share a tenant of the test's own."""
    sessions, own = [], uuid.uuid4().hex

    def open_session(tenant=own, **settings):
        settings = {"on_notice": notices.append, "cwd": tmp_path, **settings}
        sessions.append(host.session(tenant, **settings))
        return sessions[-1]

    yield open_session
    for session in sessions:
        await session.aclose()


@pytest.fixture
async def session(open_session):
    return open_session()


@pytest.fixture
def probe(write):
    """`calls` are passed the arguments as they are. `steps` are expressions over them, as `a`."""

    async def load(session, *calls, name="probe", steps=None, hooks="", js=False, **settings):
        source = probe_source(name, calls, steps or {}, hooks, js)
        path = write(f"mods/{name}.{'js' if js else 'py'}", source)
        return Probe(session, await session.load(path, **settings))

    return load


@pytest.fixture
def mod(write):
    async def load(session, name, hooks, **settings):
        return await session.load(write(f"mods/{name}.py", hooks_source(hooks)), **settings)

    return load
