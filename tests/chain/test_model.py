"""Random chains of puppets, against a model of the rules that shares no code with the chain."""

import random

import pytest

from chain.stage import RUNTIMES, On, script
from modhost import Limits, Trace

pytestmark = pytest.mark.anyio

ROLES = ("", "_inner", "_catch", "_inner_catch")
STEPS = ["next", "next", "next", "tag", "tag", "tail", "try", "throw", "return", "answer", "junk"]


@pytest.fixture(scope="module")
def limits():
    return Limits(core_runs=10_000)


class CoreError(Exception):
    pass


class Fault(Exception):
    def __init__(self, cause, handler):
        self.cause, self.handler = cause, handler


class Model:
    """`mods` holds (name, strict, roles that have a handler), outermost first."""

    def __init__(self, mods, scripts):
        self.mods, self.scripts, self.commands = mods, scripts, []

    def chain(self, place, command):
        if place == len(self.mods):
            self.commands.append(command)
            return core_answer(command)
        return Link(self, place).run(command)


def core_answer(command):
    if command == "bad":
        raise CoreError
    return {"result": command}


class Link:
    def __init__(self, model, place):
        self.model, self.place = model, place
        self.name, self.strict, self.catching = model.mods[place]
        self.last = None  # What the links below gave, or raised.

    def run(self, command):
        try:
            return self.hook("", command, lambda c: self.hook("_inner", c, self.below))
        except Fault as fault:
            if fault.handler:
                role, received = fault.handler
                try:
                    return self.hook(role + "_catch", received, self.once)
                except Fault:
                    pass
            if self.strict:
                return {"deny": "", "failure": (self.name, fault.cause)}
            return self.once(command)

    def below(self, command):
        try:
            self.last = self.model.chain(self.place + 1, command)
        except CoreError as error:
            self.last = error
        return self.once(command)

    def once(self, command):
        if isinstance(self.last, CoreError):
            raise self.last
        return self.last or self.below(command)

    def hook(self, role, command, next):
        handler = (role, command) if role in self.catching else None
        try:
            return self.act(self.model.scripts[self.name + role], command, next)
        except Fault as fault:
            raise Fault(fault.cause, fault.handler or handler) from None

    def act(self, steps, command, next):
        last, catching, latest = None, False, None
        for op, arg in steps:
            if op in ("next", "tail"):
                try:
                    last = latest = next(arg["command"] if arg else command)
                except (Fault, CoreError):
                    if not catching:
                        raise
                    last, latest = {"result": {"caught": ""}}, None
                    continue
                if op == "tail":
                    break
            elif op == "try":
                catching = True
            elif op == "tag":
                last = {**last, "result": [self.name, last.get("result")]}
            elif op == "return":
                last = arg
                break
            else:
                raise Fault("throw", None)
        if not last or ("result" in last) == ("deny" in last):
            raise Fault("misreturn", None)
        if "deny" in last and latest and "failure" in latest:
            return {**last, "failure": latest["failure"]}
        return last


def random_script(rng):
    steps, seen = [], set()
    for op in rng.choices(STEPS, k=rng.randint(1, 4)) if rng.random() < 0.7 else ["tail"]:
        if op in ("next", "tail"):
            steps.append((op, rng.choice([None] * 4 + [{"command": c} for c in ("x", "y", "bad")])))
        elif op == "answer":
            steps.append(("return", rng.choice([{"result": "own"}, {"deny": ""}])))
        elif op == "junk":
            steps.append(("return", {"other": 1}))
        elif (op != "tag" or "next" in seen) and (op != "throw" or "try" not in seen):
            steps.append(op)
        seen.add(op)
    if "try" in seen:  # Only the interpreters could catch the rejection of a `tail` step.
        steps = [step for step in steps if step[0] != "tail"]
    return script(*steps or ["next"])


def without_wording(value):
    if isinstance(value, list):
        return list(map(without_wording, value))
    if not isinstance(value, dict):
        return value
    plain = {k: "" if k in ("deny", "caught") else without_wording(v) for k, v in value.items()}
    if "failure" in value:
        plain["failure"] = (value["failure"]["mod"], value["failure"]["cause"])
    return plain


@pytest.mark.parametrize("seed", range(10))
async def test_the_chain_agrees_with_the_model(stage, seed):
    rng, mods = random.Random(seed), []
    for name in "abcd"[: rng.randint(2, 4)]:
        strict, catching = rng.random() < 0.5, rng.sample(ROLES[:2], rng.randint(0, 2))
        hooks = [On(matcher={}, catches=role in catching) for role in ROLES[:2]]
        on_failure = "refuse" if strict else "skip"
        await stage.puppet(rng.choice(RUNTIMES), name, *hooks, on_failure=on_failure)
        mods.append((name, strict, catching))
    commands = []

    def core(e):
        commands.append(e["command"])
        return core_answer(e["command"])

    for _ in range(100):
        scripts = {name + role: random_script(rng) for name, *_ in mods for role in ROLES}
        model, trace = Model(mods, scripts), rng.choice([None, Trace()])
        # A hook without a script makes a true tail call.
        given = {role: s for role, s in scripts.items() if s != script("tail") or "catch" in role}
        commands.clear()
        try:
            expected = model.chain(0, "ls")
        except CoreError:
            with pytest.raises(CoreError):
                await stage.run(core, trace, **given)
        else:
            assert without_wording(await stage.run(core, trace, **given)) == expected, scripts
        assert commands == model.commands, scripts
