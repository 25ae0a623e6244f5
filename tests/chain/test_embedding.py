"""A host as a whole: the first samples, and what is left when it has gone."""

import subprocess
import sys
import threading
from contextlib import suppress

import anyio
import psutil
import pytest

from chain.stage import RUNTIMES, Stage
from modhost import Grants, Host, Limits

GUARD = """
def register(on):                           # or register(on, options)
    @on("tool.call", {"tool": "Bash"})      # re.compile(...) works in a matcher
    async def guard(api, e, next):          # e is a deeply read-only dict
        if "--force" in e["command"]:
            return {"deny": "Push to a new branch instead."}
        await api.store.set("last", e["command"])
        return await next(e)                # rewrite: next({**e, "command": ...})

    @guard.catch
    async def failed(api, e, next):
        return {"deny": f"The guard failed: {next.error.kind}"}
"""


async def run_tool(e):
    return {"result": "ok"}


async def price(caller, e):
    return 1


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_first_samples(backend, write, monkeypatch, tmp_path):
    write("mods/force-push-guard/.claude-plugin/plugin.json", '{"name": "force-push-guard"}')
    write("mods/force-push-guard/hooks/hooks.json", '{"modules": ["./guard.py"]}')
    write("mods/force-push-guard/hooks/guard.py", GUARD)
    monkeypatch.chdir(tmp_path)

    async def main():
        async with Host(limits=Limits(hook_ms=10_000, memory_bytes=64 << 20), workers=1) as host:
            host.provide("shop.price", price)
            async with host.session("acme") as session:
                mod = await session.load(
                    "mods/force-push-guard",
                    tier="user",
                    options={},
                    grants=Grants(calls=["shop.price"]),
                )
                for e, answer in [
                    ({"command": "ls"}, {"result": "ok"}),
                    ({"command": "git push --force"}, {"deny": "Push to a new branch instead."}),
                    ({}, {"deny": "The guard failed: throw"}),
                ]:
                    e = {"tool": "Bash", **e}
                    assert await session.dispatch("tool.call", e, core=run_tool) == answer
                assert await host.export_store("acme") == {mod.name: {"last": "ls"}}
                assert (mod.name, mod.status, mod.refusing) == ("force-push-guard", "loaded", False)
                assert min(mod.usage.cpu_ms, mod.usage.await_ms) > 0
                first = mod.environment
                await mod.reload()
                assert mod.environment > first
                await mod.unload()
                assert mod.status == "unloaded"
            assert (len(host.worker_pids), bool(host.lockdown)) == (1, True)
            await host.recover()

    anyio.run(main, backend=backend)


def resources():
    me = psutil.Process()
    return {*me.children(), *threading.enumerate(), *range(me.num_fds())}


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("ending", ["return", "error", "cancel"])
def test_leaving_the_host_leaves_nothing(backend, ending, tmp_path, wasm):
    async def use(scope):
        async with Host() as host:
            stage = Stage(host, tmp_path, wasm)

            async def core(e):
                if ending == "error":
                    raise LookupError
                if ending == "cancel":
                    scope.cancel()
                    await anyio.sleep_forever()
                return {"result": "ok"}

            async with stage.session:
                for runtime in RUNTIMES:
                    await stage.puppet(runtime, runtime)
                await host.export_store("acme")
                await stage.run(core, **{name: [("call", {}), "next"] for name in RUNTIMES})
                assert ending == "return"

    async def main():
        before = resources()
        with suppress(LookupError), anyio.CancelScope() as scope:
            await use(scope)
        # An earlier test may have left a pool's idle thread, which ends when it pleases.
        assert resources() - before == set()

    anyio.run(main, backend=backend)


@pytest.mark.parametrize("on_failure", ["refuse", "skip"])
def test_hooks_that_lose_their_worker_fail_and_core_runs_at_most_once(on_failure, tmp_path, wasm):
    async def main():
        async with Host(on_failure=on_failure) as host:
            stage = Stage(host, tmp_path, wasm)

            async def kill(e):
                psutil.Process(host.worker_pids[0]).kill()
                await anyio.sleep_forever()

            stage.on_call = kill
            async with stage.session:
                await stage.puppet("native", "a")
                await stage.puppet("python", "b")
                return await stage.run(a="next", b=[("call", {}), "next"]), stage.core.commands

    answer, commands = anyio.run(main)
    if on_failure == "skip":
        assert (answer, commands) == ({"result": "ls"}, ["ls"])
    else:
        assert (answer["failure"]["mod"], answer["failure"]["cause"], commands) == ("b", "lost", [])


def test_the_embedding_process_never_imports_wasmtime(write):
    program = """
        import asyncio, sys
        from modhost import Host

        async def main():
            async with Host() as host, host.session("acme") as session:
                await session.load(sys.argv[1])
                await session.load(sys.argv[2])
                await session.dispatch("tool.call", {"tool": "Bash", "command": "--force"})
            assert not {"wasmtime", "modhost_worker"} & sys.modules.keys()

        asyncio.run(main())
    """
    other = "export const register = (on) => { on('tool.call', ($, e, next) => next(e)); };"
    files = write("main.py", program), write("guard.py", GUARD), write("other.js", other)
    subprocess.run([sys.executable, *files], check=True)
