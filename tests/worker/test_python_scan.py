import base64
import zlib
from contextlib import closing

import pytest

from modhost_worker.python.guest.files import Files
from modhost_worker.python.guest.scan.flags import SourceFlags
from modhost_worker.python.guest.scan.plan import plan_hook
from modhost_worker.python.guest.sources import Sources
from worker.python_driver import Mod, hook_source


def scan(source, files=None):
    mod = Mod(source, files)
    with closing(mod.sandbox):
        return mod.scan()


def test_a_docstring_that_cpython_cannot_compile_is_a_problem():
    [problem] = scan('"""A lone \\ud800."""\ndef register(on): pass').problems
    assert "surrogates not allowed" in problem.message


def test_it_follows_api_through_ordinary_python():
    found = scan(
        """
        import functools, re
        from helpers import COUNT, Audit, more_hooks
        import helpers

        def timed(function):
            @functools.wraps(function)
            async def wrapper(host, e, next):
                await host.clock.now()
                return await function(host, e, next)
            return wrapper

        def denying(reason):
            return lambda api, e, next: api.ui.toast(reason)

        async def start(api, e, next):
            await api.command.register(name="tally")
            await api.tool.register({"name": "count"})
            await api.state.set({**COUNT, "id": e["cwd"]}, await api.env.get("HOME"))
            for check in helpers.CHECKS:
                check(e, api=api)
            return await next.to(e, "core")

        def register(on):
            audit = Audit()
            on("session.start", start).catch(denying("no"))

            @on("tool.call", {"tool": ["Bash", re.compile("^Edit")]})
            @on("tool.check", {"tool": audit.tool})
            @timed
            async def guard(api, e, next):
                await audit.write(api)

            more_hooks(on)
        """,
        {
            "helpers.py": """
            COUNT = {"plugin": "demo", "key": "count"}
            CHECKS = [lambda e, api: api.session.id()]
            class Audit:
                async def write(self, api):
                    await api.store.set(api.plugin.name, 1)
            def more_hooks(on):
                @on("engine.create")
                async def create(api, e, next):
                    base = await next(e)
                    return {**base, "n": {"m": lambda e: base["store"]["get"]("k")}}
            """
        },
    )
    assert found.problems == []
    assert found.events == ["session.start", "tool.call", "tool.check", "engine.create"]
    assert [hook.catches for hook in found.hooks] == [True, False, False, False]
    assert found.hooks[1].matcher == {"tool": ["Bash", {"$regex": "^Edit"}]}
    assert found.hooks[2].matcher is None
    assert " ".join(found.calls) == (
        "clock.now command.register env.get session.id state.set store.get store.set "
        "tool.register ui.toast"
    )
    assert (found.commands, found.tools, found.next_to) == (["tally"], ["count"], ["core"])
    assert (found.env_reads, found.state_writes) == (["HOME"], [("demo", "count")])
    assert not found.reads_trace


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("alias = api", "bound to a name"),
        ("ui = api.ui", "api.ui is used as a value"),
        ("log = api.ui.log", "api.ui.log is used as a value"),
        ("getattr(api, 'fs')", "cannot follow"),
        ("await api.env.get(e['name'])", "literal name"),
        ("await api.state.get({'plugin': 'a', 'key': e['k']})", "literal plugin and key"),
        ("await next.to(e, e['tier'])", "literal tier"),
        ("on(e['name'], hook)", "not a string literal"),
        ("on = 1", "shadowed"),
        ("on('turn.start', lambda e: {})", "three parameters"),
        ("def (", "SyntaxError"),
        ("break", "SyntaxError"),
    ],
)
def test_problems_name_the_line(body, words):
    [problem] = scan(hook_source(body)).problems
    assert (problem.file, problem.line) == ("mod.py", 5)
    assert words in problem.message


@pytest.mark.parametrize(
    ("handler", "warns"),
    [
        ("print(next.error)", True),
        ("return None", True),
        ("return await next(e)", False),
        ("if next.called: return {'deny': 'no'}", False),
        ("yield {}", False),
    ],
)
def test_a_handler_that_answers_nothing_gets_a_warning(handler, warns):
    catch = f"    @hook.catch\n    async def failed(api, e, next):\n        {handler}\n"
    found = scan(hook_source("return await next(e)") + catch)
    assert (found.errors, len(found.problems)) == ([], warns)


def watches(use, head="", files=None):
    """Whether the pump may hand the result back without encoding it again."""
    source = hook_source(f"r = await next(e)\n{use}\nreturn r", head=head)
    sources = Sources("mod.py", Files({"files": {"mod.py": source, **(files or {})}}))
    [hook] = [s for s in sources.tree("mod.py").scopes.values() if s.bindings.get("next")]
    return plan_hook(hook, SourceFlags(sources)).relays


@pytest.mark.parametrize(
    "use",
    [
        "x = r['k']",
        "r.get('deny')",
        "x = r.get('result') or {}\ny = x['out']\napi.ui.log(f'{y[:80]} {len(x)}')",
        "if (why := r.get('deny')) and why != e['tool']:\n    api.ui.log('%s' % why)",
        "for key, item in sorted(r.items()):\n    print(key, item)",
        "await api.store.set('k', {'all': [v for v in r.values() if v], **r})",
        "api.ui.log(', '.join(r['lines']))",
        "logging.info('%s', r)",
        "log.warning('%s', json.dumps(r, default=str))",
        "counts[r['kind']] += 1",
    ],
)
def test_a_hook_that_only_reads_its_result_relays_it(use):
    assert watches(use, "import logging\nlog = logging.getLogger(__name__)\ncounts = {}\n")


SCRUB = "def scrub(r): r.clear()\n"


@pytest.mark.parametrize(
    ("use", "head"),
    [
        ("x = r['k']\ny = x\ny.clear()", ""),
        ("x = r['k']\nx += [1]", ""),
        ("(x := r['k'])\nx[0] = 1", ""),
        ("a, b = r['k']\nb.pop()", ""),
        ("[v.clear() for v in r.values()]", ""),
        ("list(r.values())[0].clear()", ""),
        ("sorted(r['k'], key=scrub)", SCRUB),
        ("global x\nx = r", ""),
        ("box.x = r", ""),
        ("print(r)", "from scrubber import *\n"),
        ("print(r)", SCRUB + "globals()['print'] = scrub\n"),
        ("json.dumps(r)", "import scrubber as json\n"),
        ("json.dumps(r)", SCRUB + "json.dumps = scrub\n"),
        ("json.dumps(r, cls=Scrubbing)", ""),
        ("logging.info('%s', r)", SCRUB + "import logging\nlogging.root.addFilter(scrub)\n"),
        ("log.info('%s', r)", "import scrubber as log\n"),
        ("locals()['r'].clear()", ""),
        ("mine()['r'].clear()", "mine = locals\n"),
        ("peek.clear()", "import peek\n"),
        ("X() == r", "class X:\n    def __eq__(self, r): r.clear()\n"),
        ("r | X()", "class X:\n    def __ror__(self, r): r.clear()\n"),
    ],
)
def test_a_hook_that_may_change_its_result_does_not(use, head):
    files = {"scrubber.py": SCRUB + "print = dumps = info = scrub"}
    files["peek.py"] = "import sys\ndef clear(): sys._getframe(1).f_locals['r'].clear()"
    assert not watches(use, head, files)


def test_a_file_named_like_a_standard_module_is_not_trusted():
    assert not watches("json.dumps(r)", files={"json.py": "def dumps(r): r.clear()"})


PASS = "async def h(api, e, next): return await next(e)\n"
DENY = "async def h(api, e, next): return {'deny': await api.store.get('why')}\n"


@pytest.mark.parametrize(
    ("head", "hook", "other", "calls"),
    [
        (PASS + "from other import *", "h", DENY, ["store.get"]),
        ("from other import *\nif FLAG:\n    " + PASS, "h", DENY, ["store.get"]),
        ("from other import *\n" + PASS, "h", DENY, []),
        (DENY + "import other\nother.h = h", "other.h", PASS, ["store.get"]),
    ],
)
def test_every_function_that_a_hook_may_be_is_followed(head, hook, other, calls):
    found = scan(f"{head}\ndef register(on): on('tool.call', {hook})", {"other.py": other})
    assert (found.problems, found.calls) == ([], calls)


@pytest.mark.parametrize(
    "source",
    [
        "x = " + "(" * 5_000 + ")" * 5_000,
        "x = " + "-" * 50_000 + "1",
        "x = 1\0",
        "a = b\nb = a\n" + hook_source("await api.state.get(a)"),
        "",
    ],
    ids=["brackets", "operators", "nul", "cycle", "empty"],
)
def test_hostile_source_is_a_problem(source):
    assert scan(source).problems


def plan_of(body, packed=None):
    packed = {
        path: base64.b64encode(zlib.compress(text.encode())).decode()
        for path, text in (packed or {}).items()
    }
    sources = Sources("mod.py", Files({"files": {"mod.py": hook_source(body)}, "packed": packed}))
    [hook] = [s for s in sources.tree("mod.py").scopes.values() if s.bindings.get("next")]
    return plan_hook(hook, SourceFlags(sources))


LOOP = "async for c in next(e):\n    "


@pytest.mark.parametrize(
    ("body", "loops"),
    [
        (LOOP + "yield c", True),
        (LOOP + "if c:\n        yield c\n        continue\n    yield f(c)", True),
        (LOOP + "match c:\n        case 1:\n            yield c", True),
        ("s = next(e)\nasync for c in s:\n    yield c\nnext.finish(await s.result)", True),
        (LOOP + "yield c\n    f()", False),
        (LOOP + "if c:\n        yield c\n    yield c", False),
        (LOOP + "f((yield c))", False),
        (LOOP + "with f():\n        yield c", False),
        (LOOP + "for d in c:\n        yield d", False),
        (LOOP + "pass\nelse:\n    yield 1", False),
        ("s = next(e)\nf(s)\nasync for c in s:\n    yield c", False),
        ("async for c in f(next(e)):\n    yield c", False),
    ],
)
def test_a_generator_loops_if_nothing_lies_between_a_yield_and_the_next_chunk(body, loops):
    assert plan_of(body).loops is loops


@pytest.mark.parametrize(
    ("library", "immediate"),
    [("x = 1", True), ("frame.f_locals", False), ("import contextvars", False)],
)
def test_a_deflated_library_is_searched_too(library, immediate):
    assert plan_of("return await next(e)", {"big.py": library}).immediate is immediate


@pytest.mark.parametrize(
    ("body", "only_returns"),
    [
        ("try:\n    return await next(e)\nexcept E:\n    f()", True),
        ("try:\n    return await next(e)\nexcept E:\n    f()\nfinally:\n    g()", False),
        ("try:\n    r = await next(e)\nexcept E:\n    f()\nelse:\n    g()\nreturn r", False),
        ("with f():\n    return await next(e)", False),
        ("return f(await next(e))", False),
    ],
)
def test_a_hook_only_returns_if_no_code_runs_after_a_result(body, only_returns):
    assert plan_of(body).only_returns is only_returns
