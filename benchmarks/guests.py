"""Source for the hooks of `work.Hook`, where more than one peer can share it."""

import functools
import tempfile
from pathlib import Path

from benchmarks.work import PLACEHOLDER, SECRET, Hook


def python_body(hook: Hook, *, get: str, next: str) -> list[str]:
    """`get` and `next` are a peer's expressions for reading the store and for calling on."""
    lines = [
        f"forbidden = {get if hook.style == 'store' else repr(hook.forbidden)}",
        'if e["command"].startswith(forbidden):',
        '    return {"deny": forbidden}',
    ]
    if hook.style != "result":
        return [*lines, f"return {next}"]
    return [
        *lines,
        f"result = {next}",
        f'if "{SECRET}" in result.get("result", ""):',
        '    return {"deny": "secret"}',
        "return result",
    ]


def indented(lines: list[str], depth: int = 1) -> str:
    return "".join(f"{'    ' * depth}{line}\n" for line in lines)


def javascript_hook(hook: Hook) -> str:
    forbidden = "await $.store.get('forbidden')" if hook.style == "store" else repr(hook.forbidden)
    ending = "return next(e)"
    if hook.style == "rewrite":
        ending = f"return next({{ ...e, timeout: {hook.serial} }})"
    elif hook.style == "result":
        ending = f"""const result = await next(e)
  return result.result?.includes('{SECRET}') ? {{ deny: 'secret' }} : result"""
    return f"""async ($, e, next) => {{
  const forbidden = {forbidden}
  if (e.command.startsWith(forbidden)) return {{ deny: forbidden }}
  {ending}
}}"""


def compiled(source: str, hook: Hook) -> bytes:
    """Compile once, then write each hook's own command over PLACEHOLDER in the module's data."""
    return module(source).replace(PLACEHOLDER.encode(), hook.forbidden.encode())


@functools.cache
def module(source: str) -> bytes:
    from tests.support.cc import compile_c  # Late, to stay out of the start-up that is timed.

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "hook.wasm")
        compile_c(source, out)  # type: ignore[no-untyped-call]
        return out.read_bytes()
