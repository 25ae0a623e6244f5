"""Mods as uploads, and one call to try them with."""

import io
import json
import textwrap
import zipfile

import anyio


def tagger(tag, start="pass", body="pass"):
    """A guard that refuses `rm`, and adds its tag to the result of any other command."""
    return textwrap.dedent(f"""
        def register(on, options):
            @on("session.start")
            async def start(api, e, next):
                {start}
                return await next(e)

            @on("tool.call", {{"tool": "Bash"}})
            async def guard(api, e, next):
                {body}
                if e["command"] == "rm":
                    return {{"deny": "no"}}
                return {{"result": {tag!r} + options.get("suffix", "") + (await next(e))["result"]}}
    """).encode()


def zipped(name, source, **manifest):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(".claude-plugin/plugin.json", json.dumps({"name": name, **manifest}))
        archive.writestr("hooks/hooks.json", '{"modules": ["./main.py"]}')
        archive.writestr("hooks/main.py", source)
    return packed.getvalue()


async def install(tenant, id, source, **settings):
    source = textwrap.dedent(source).encode() if isinstance(source, str) else source
    suffix = "zip" if source.startswith(b"PK") else "py"
    return await tenant.install(source, id=id, **{"filename": f"{id}.{suffix}"} | settings)


async def run(session, command="ls"):
    """The tags of the mods that it passed, or the refusal."""
    answer = await session.call_tool("Bash", {"command": command}, lambda arguments: "")
    return answer.get("result", answer)


async def eventually(check):
    with anyio.fail_after(30):
        while not (found := await check()):
            await anyio.sleep(0.02)
    return found
