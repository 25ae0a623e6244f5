"""The blocking API under gevent's patches, as in `gunicorn -k gevent`."""

import json
import subprocess
import sys

import pytest

MOD = """
def register(on):
    @on("tool.call")
    async def hook(api, e, next):
        await api.store.set("last", e["tool"])
        if e["tool"] == "child":
            return {"result": (await api.process.run(["echo", "hello"]))["stdout"]}
        await api.shop.meet({})
        return await next(e)
"""
PROGRAM = """
from gevent import monkey; monkey.patch_all()
import asyncio, json, sys, threading
import gevent
from modhost import Grants
from modhost.blocking import Host

async def count():
    for _ in range(20):
        await asyncio.sleep(0.001)
    return "counted"

meeting = threading.Barrier(3)  # Passed only if the three calls are in flight together.
with Host() as host, Host(store="sqlite://"):
    host.provide("shop.meet", lambda caller, e: meeting.wait())
    session = host.session("acme")
    session.load(sys.argv[1], grants=Grants(calls=["shop.meet"], process=["echo"]))
    jobs = [gevent.spawn(session.call_tool, "work", {"n": n}, lambda a: a["n"]) for n in range(3)]
    jobs += [gevent.spawn(session.call_tool, "child", {}), gevent.spawn(asyncio.run, count())]
    print(json.dumps([job.get() for job in jobs]))
print(asyncio.run(count()))
"""


@pytest.mark.parametrize("preload", ["", "import modhost.blocking"], ids=["plain", "preloaded"])
def test_greenlets_share_a_host_and_can_still_use_asyncio(write, preload):
    command = [sys.executable, "-c", preload + PROGRAM, write("mod.py", MOD)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    during, after = done.stdout.splitlines()
    results = [{"result": result} for result in (0, 1, 2, "hello\n")]
    assert (json.loads(during), after) == ([*results, "counted"], "counted")
