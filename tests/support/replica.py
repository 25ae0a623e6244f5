"""A host under steady traffic, which takes orders for its tenant on stdin.

It prints a line as each call begins and ends, so a `kill -9` leaves a count of those in doubt.
"""

import json
import sys

import anyio

from modhost import Host
from support.installing import install, run, tagger

COUNT = 'await api.store.increment("calls")'


def say(*words):
    print(json.dumps(words), flush=True)


async def traffic(host, calls_per_session):
    while True:
        async with host.session("acme") as session:
            for n in range(calls_per_session):
                command = "rm" if n % 2 else "ls"
                say("begin")
                say("end", command, await run(session, command))
                await anyio.sleep(0.01)


async def main(url):
    async with Host(store=url) as host, anyio.create_task_group() as group:
        acme = host.tenant("acme")
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            match json.loads(line):
                case ["traffic"]:
                    for calls_per_session in (2, 7, 10**9):
                        group.start_soon(traffic, host, calls_per_session)
                case ["install", id, tag, shadow]:
                    body = COUNT if id == "counter" else "pass"
                    await install(acme, id, tagger(tag, body=body), shadow=shadow)
                case ["activate", id, version]:
                    await acme.activate(id, version)
            say("done")


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
