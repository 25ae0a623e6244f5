"""The Python puppet, for a sandbox or to run natively. `chain.stage` explains the script."""

import time


def script_of(e, options, suffix):
    role = options["name"] + suffix
    return e.get("input", e).get("do", {}).get(role) or options.get(role)


async def act(api, e, next, name, script):
    last, catching = None, False
    for op, arg in script or [("next", None)]:
        event = {**e, **arg} if isinstance(arg, dict) else e
        try:
            if op == "next":
                last = await next(event)
            elif op == "tail":
                return await next(event)
            elif op == "only":
                last = await next(arg)
            elif op == "both":
                first, second = next(e), next(event)
                last = {"result": [await first, await second]}
            elif op == "start":
                next(event)
            elif op == "try":
                catching = True
            elif op == "call":
                last = {"result": await api.test.call(arg)}
            elif op == "sleep":
                await api.clock.sleep(arg)
            elif op == "spin":
                end = time.monotonic() + arg / 1000
                while time.monotonic() < end:
                    pass
            elif op == "tag":
                last = {**last, "result": [name, last.get("result")]}
            elif op == "return":
                return arg
            elif op == "echo":
                last = {"result": e[arg]}
            elif op == "context":
                facts = {"event": next.event, "origin": next.origin, "budgetMs": next.budget.ms}
                if next.error:
                    facts |= {"error": next.error, "called": next.called}
                last = {"result": facts}
            elif op == "to":  # if managed
                last = await next.to(e, "core")  # if managed
            elif op == "append":  # if managed
                last = await next.to(e, "append")  # if managed
            elif op == "trace":  # if tracing
                last = {"result": next.trace}  # if tracing
            else:
                raise RuntimeError("boom")
        except Exception as error:
            if not catching:
                raise
            last = {"result": {"caught": str(error)}}
    return last
