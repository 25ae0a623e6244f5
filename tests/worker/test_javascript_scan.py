"""What the scan of a JavaScript mod lists, and what it refuses."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.preparing import mod, prepare, problem, scan

LOG = "$.ui.log('x')"


def test_hooks_are_listed_in_order_with_those_of_helpers_in_place():
    found = scan(
        "on('a.first', f).catch(f)\nmore(on)\non(`a.last`, {}, f)",
        "import more from './more'",
        more="\nexport default function (listen) { listen('a.middle', f) }",
    )
    assert [(h.pattern, h.file, h.line, h.catches) for h in found.hooks] == [
        ("a.first", "register.ts", 3, True),
        ("a.middle", "more.ts", 2, False),
        ("a.last", "register.ts", 5, False),
    ]


@pytest.mark.parametrize(
    "body",
    [
        "for (const add of [part]) add(on)",
        "[part].forEach(add => add(on))",
        "viaObject({ on })",
        "const listen = on; part(listen)",
    ],
)
def test_on_is_found_where_it_cannot_be_followed(body):
    top = "const part = on => { on('a.b', $ => $.ui.log()) }; const viaObject = ({on}) => part(on)"
    found = scan(body, top)
    assert (found.events, found.calls) == (["a.b"], ["ui.log"])


@pytest.mark.parametrize(
    ("matcher", "expected"),
    [
        ("{}", {}),
        ("{ tool: ['Bash', /^mcp/i] }", {"tool": ["Bash", {"$regex": "^mcp", "flags": "i"}]}),
        ("{ 'a-b': { c: -1.5, d: 0x10, e: null } }", {"a-b": {"c": -1.5, "d": 16, "e": None}}),
        (r"{ a: '\u00e9\n\ud83d\ude00', b: true }", {"a": "é\n😀", "b": True}),
        ("{ command, tool: SPEC.name }", {"command": "go", "tool": "spec"}),
        ("{ tool: options.tool }", None),
        ("{ tool: changed }", None),
        ("{ tool: grown }", None),
        ("{ tool: `a${command}` }", None),
        ("{ ...options }", None),
        (r"{ tool: '\ud800' }", None),
    ],
)
def test_a_matcher_is_reported_only_if_it_is_certain(matcher, expected):
    top = """const command = 'go', SPEC = { name: 'spec' } as const, grown = ['a']
        let changed = 'a'; changed = 'b'; grown.push('b')"""
    assert scan(f"on('a.b', {matcher}, f)", top).hooks[0].matcher == expected


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("on('a.b', _ => _.ui.log())", ""),
        ("on('a.b', function (api = null) { return () => api.ui.log() })", ""),
        (f"on('a.b', () => {{}}).catch($ => {LOG})", ""),
        ("on('a.b', hook)", "function hook(api) { api.ui.log() }"),
        ("on('a.b', options.x ? one : two)", "const one = () => {}, two = a => a.ui.log()"),
        ("on('a.b', hooks.go)", "const hooks = Object.freeze({ go(a) { a.ui.log() } })"),
        ("const { go } = all; on('a.b', go)", "const all = { ...{ go: a => a.ui.log() } }"),
        ("on('a.b', make(x => x.name.trim()))", "const make = pick => a => a.ui.log(pick())"),
        ("on('a.b', wrap(a => a.ui.log()))", "const wrap = hook => (b, e) => hook(b, e)"),
        ("on('a.b', wrap(a => a.ui.log()))", "const wrap = hook => (...all) => hook(...all)"),
        ("on('a.b', new Guard().hook)", "class Guard { hook = host => host.ui.log() }"),
        ("on('a.b', $ => one(1, $))", "const one = (n, a) => two(a), two = b => b.ui.log(one)"),
        ("on('a.b', $ => new Job(ports($)))", "const ports = a => ({ say(t) { a.ui.log(t) } })"),
        ("on('a.b', async $ => await ($ as any).ui!.log<string>())", ""),
        (f"on('a.b', $ => {{ void (async () => {{ for (;;) await {LOG}.catch(f) }})() }})", ""),
        ("on('a.b', $ => loop($))", "function loop(a) { a.ui.log(); loop(a) }"),
        (f"on('a.b', $ => {{ {LOG}; return $.plugin.name.trim() + $.plugin.root }})", ""),
        (f"on('a.b', $ => {{ {LOG}; list.map($ => $.fs.read()) }})", ""),
        (f"on('a.b', $ => {{ {LOG}; {{ const $ = f(); g($, $.fs.read()) }} }})", ""),
        (f"on('a.b', $ => {LOG}) // $.fs.read()", "const unused = $ => $.fs.read('$.a.b()')"),
        (f"on('a.b', $ => {LOG})", "function other(on) { on(name, $ => $.fs.read()) }"),
    ],
)
def test_calls_are_found_wherever_the_first_parameter_goes_and_nowhere_else(body, top):
    assert scan(body, top).calls == ["ui.log"]


def test_every_hook_that_goes_through_a_wrapper_is_followed():
    top = "const add = (on, hook) => { on('a.b', {}, (api, e) => hook(api, e)) }"
    body = ";".join(f"add(on, api => api.noun.m{n}())" for n in range(10, 50))
    assert scan(body, top).calls == [f"noun.m{n}" for n in range(10, 50)]


def test_hooks_and_helpers_are_followed_through_barrels_and_namespaces():
    found = scan(
        "on('a.b', hook); on('a.c', $ => [Lib.save($), All.deep.load($)])",
        "import Lib, { hook } from './index'; import * as All from './index'",
        index="export * from './lib'; export * as default from '.'; export * as deep from './lib'",
        lib="""export const hook = a => a.clock.now()
            export function save(a) { a.store.set() }
            function fetch(a) { a.store.get() }
            export { fetch as load }
            export function unused($) { $.fs.read() }""",
    )
    assert found.calls == ["clock.now", "store.get", "store.set"]


def test_names_are_listed():
    found = scan(
        """on('a.b', async ($, e, next) => {
          $.env.get('HOME'); $.env.set(`MODE`, e.mode); $.ui.resolve(e)
          $.command.register({ name: 'go' }); $.tool.register({ ...TOOL, description: e.text })
          $.command.register({ name: e.name })
          return next.to(e, 'core')
        })""",
        "const TOOL = { name: 'look' }",
    )
    assert (found.env_reads, found.env_writes) == (["HOME"], ["MODE"])
    assert (found.commands, found.tools, found.next_to) == (["go"], ["look"], ["core"])
    assert "ui.resolve" in found.calls


def test_state_is_listed_through_atoms():
    found = scan(
        """on('a.b', ($, e) => {
          get($, both); lib.update($, memberOf(b, e), f); $.state.set({ plugin, key: 'c' }, 1)
        })""",
        """import * as lib from 'claude-code'
        import { atom, derive, memberOf, read as get } from 'claude-code'
        const plugin = 'p', a = atom({ plugin, key: 'a' }, 0), b = atom({ plugin, key: 'b' }, 0)
        const both = derive([a], f)""",
    )
    assert found.calls == ["state.get", "state.set"]
    assert found.state_reads == [("p", "a"), ("p", "b")]
    assert found.state_writes == [("p", "b"), ("p", "c")]


@pytest.mark.parametrize(
    "hook",
    [
        "const base = await next(e); return { ...base, n: { m: () => base.store.get() } }",
        "const { store, ...rest } = await next(e); store.get(); return rest",
        "const { fs, ...rest } = await next(e); rest.store.get(); return rest",
        "await (await next(e)).store.get()",
        "const base = await next(e), { get } = base.store; return base",
        "saved = await next(e); return saved",
        "return next(e).then(base => ({ ...base, n: { m: base.store.get } }))",
        "const base = await next(e); return { ...base, n: use(base) }",
        "const all = { ...(await next(e)), n: {} }; all.store.get(); return all",
        "options.base = await next(e); options.base.store.get(); return options.base",
        "const base = await next(e); use(Object.assign({}, base)); return base",
    ],
)
def test_calls_through_the_table_of_engine_create_are_listed(hook):
    top = "let saved; const later = () => saved.store.get(), use = table => table.store.get()"
    found = scan(f"on('engine.create', async (_, e, next) => {{ {hook} }})", top)
    assert found.calls == ["store.get"]


def test_a_table_that_is_only_inspected_and_returned_adds_no_calls():
    hook = "const t = await next(e); return Object.hasOwn(t, 'n') ? t : { ...t, n: own.fs.read() }"
    assert scan(f"on('engine.create', async (_, e, next) => {{ {hook} }})").calls == []


@pytest.mark.parametrize(
    ("use", "reads"),
    [
        ("next(e.trace, next.origin)", False),
        ("pass(e, next)", False),
        ("next.trace", True),
        ("next[e.key]", True),
        ("peek(next)", True),
        ("unknown(next)", True),
        ("{ const { trace } = next }", True),
        ("({ next })", True),
    ],
)
def test_a_trace_is_kept_if_it_may_be_read(use, reads):
    top = "const pass = (e, go) => go(e), peek = go => go.trace"
    assert scan(f"on('a.b', ($, e, next) => {use})", top).reads_trace is reads


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("on('a.b', $ => { const ui = $.ui })", "$.ui is used as a value"),
        ("on('a.b', $ => list.map($.ui.log))", "$.ui.log is used as a value"),
        ("on('a.b', $ => { const api = $ })", "$ itself is bound to a name"),
        ("on('a.b', $ => ({ $ }))", "$ itself is bound to a name"),
        ("on('a.b', ({ ui }) => ui.log())", "$ itself is bound to a name"),
        ("on('a.b', $ => $['ui'].log())", "a computed or optional member access on $"),
        ("on('a.b', $ => $.ui?.log())", "a computed or optional member access on $"),
        ("on('a.b', $ => Reflect.get($, 'ui'))", '$ is passed to "Reflect.get"'),
        ("const inner = a => {}; on('a.b', $ => inner($))", "not a function declared at the top"),
        ("on('a.b', $ => arrow($))", "an imported arrow function"),
        ("const name = 'a.b'; on(name, f)", "the event name passed to on() is not a string"),
        ("on('a.b')", "no hook"),
        ("on('a.b', () => { const on = true })", '"on" is declared again (shadowed)'),
        ("const n = 'A'; on('a.b', $ => $.env.get(n))", "$.env.get takes a literal name"),
        ("on('a.b', ($, e) => $.state.get({ plugin: 'p', key: e.k }))", "are string literals"),
        ("on('a.b', ($, e, next) => next.to(e, e.tier))", "next.to takes a literal tier"),
        ("const hook = on('a.b', f)", "the value of on() is kept"),
        ("on('a.b', f).catch(f).catch(f)", "more than one .catch"),
        ("on('engine.create', f).catch(f)", "cannot have a .catch"),
        ("on('engine.create', async (_, e, n) => f(await n(e)))", "passed as an argument"),
        ("on('engine.create', async (_, e, n) => { await n(e) })", "engine.create is discarded"),
        ("on('engine.create', async (_, e, n) => { const { a: b } = await n(e) })", "other names"),
        ("on('a.b', f); on('a.b', f).catch(f)", 'on("a.b") is registered twice without a matcher'),
    ],
)
def test_what_cannot_be_listed_is_refused(body, message):
    found = problem(mod(body, "import { arrow } from './lib'", lib="export const arrow = a => {}"))
    assert found.startswith("register.ts:3: ")
    assert message in found


@pytest.mark.parametrize(
    "body",
    [
        "on('a.b', f); on('a.b', {}, f)",
        "if (options.x) on('a.b', f); else on('a.b', g)",
        "if (options.x) { on('a.b', f); return } on('a.b', g)",
        "on('a.b', f); if (options.x) return; on('a.b', g)",
    ],
)
def test_a_repeat_that_may_not_happen_is_let_through(body):
    assert len(scan(body).hooks) == 2


@pytest.mark.parametrize(
    ("handler", "warns"),
    [
        ("() => {}", True),
        ("($, e, next) => { f(next.error); return }", True),
        ("($, e, next) => console.error(next.error)", True),
        ("($, e, next) => $.ui.log('failed')", True),
        ("() => undefined", True),
        ("($, e, next) => next(e)", False),
        ("() => { return { deny: 'no' } }", False),
        ("async function* () { yield 1 }", False),
    ],
)
def test_a_handler_that_answers_nothing_gets_a_warning(handler, warns):
    found = scan(f"on('a.b', ($, e, next) => next(e)).catch({handler})")
    assert (found.errors, len(found.problems)) == ([], warns)


@pytest.mark.parametrize(
    "top",
    [
        "const h = " + "+".join(["a"] * 5_000),
        "const h = " + "(" * 5_000 + "f" + ")" * 5_000,
        "const h = a" + ".b()" * 5_000,
        "const h = g, g = h",
        "const h = (f => f(f))(f => f(f))",
        "const h = m0;" + "".join(f"const m{n} = [m{n + 1}, m{n + 1}];" for n in range(60)),
        "const h = m0;"
        + "".join(f"const m{n} = {{...m{n + 1}, ...m{n + 1}}}.a;" for n in range(60)),
        "const h = f0;" + "".join(f"function f{n}(a) {{ f{n + 1}(a) }}" for n in range(2_000)),
    ],
    ids=lambda top: top[10:30],
)
def test_deep_and_circular_code_is_scanned_to_the_end(top):
    text = f"{top};function f2000() {{}}; export const register = on => {{ on('a.b', {{h}}, h) }}"
    found = prepare({"a.js": text}).scan
    assert (found.events, found.problems) == (["a.b"], [])


_EXPRESSIONS = st.recursive(
    st.sampled_from(["$", "on", "e", "next", "x", "'a.b'", "'engine.create'", "next(e)", "{}"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("{}({})", "on({}, {})", "({}).catch({})", "({})[{}]", "({}).ui.log({})"),
                *("(x = {}, {})", "({} ? {} : x)", "({{a: {}, ...{}}})", "({})`${{{}}}`"),
                *("new ({})({})", "(async ($, e, next) => {{ const x = {}; return {} }})"),
                "on('engine.create', async ({{}}, e, next) => {{ const {{a, ...x}} = {}; ({}) }})",
            ]
        ),
        inner,
        inner,
    ),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(_EXPRESSIONS)
def test_any_code_gives_a_scan_and_modules_that_still_parse(expression):
    prepared = prepare({"a.js": f"let x; export const register = on => ({expression})"})
    for code in prepared.files.values():
        assert prepare({"a.js": code}, test=True).scan.problems == []
