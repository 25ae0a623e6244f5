"""Compiling a JavaScript mod, following its imports, and keeping track of its lines."""

import codecs
import unicodedata

import pytest

from worker.preparing import mod, prepare, problem

REGISTER = "export function register(on) {}\n"


def test_types_are_stripped_and_jsx_becomes_calls_of_h():
    prepared = prepare({"a.tsx": f"{REGISTER}export const v: unknown = <><Box n={{1}} /></>"})
    assert prepared.scan.problems == []
    assert "h(Fragment, null" in prepared.files["a.tsx"]
    assert "unknown" not in prepared.files["a.tsx"]


@pytest.mark.parametrize("factory", ["h", "make"])
def test_a_file_may_name_its_own_jsx_factory(factory):
    prepared = prepare({"a.tsx": f"/* @jsx {factory} */\n{REGISTER}const v = <><Box /></>"})
    assert prepared.scan.problems == []
    assert f"{factory}(Fragment, null" in prepared.files["a.tsx"]


def test_jsx_is_compiled_in_a_js_file_too():
    assert "h(Box" in prepare({"a.js": f"{REGISTER}const v = <Box />"}).files["a.js"]


def test_plain_javascript_is_left_as_it_is():
    text = f"{REGISTER}const  a = f(b < c, d > (e)) // é\n"
    prepared = prepare({"a.js": text})
    assert prepared.files == {"a.js": text}
    assert prepared.lines == {"a.js": [1, 2, 3]}


@pytest.mark.parametrize(
    ("specifier", "path"),
    [
        ("./x", "hooks/x.ts"),
        ("./x", "hooks/x.mjs"),
        ("./x.js", "hooks/x.ts"),
        ("./x.js", "hooks/x.tsx"),
        ("./x.mjs", "hooks/x.mts"),
        ("./x.ts", "hooks/x.ts"),
        ("./x.core", "hooks/x.core.ts"),
        ("./x", "hooks/x/index.tsx"),
        ("./x/", "hooks/x/index.js"),
        (".", "hooks/index.ts"),
        ("..", "index.ts"),
        ("../my lib/x", "my lib/x.ts"),
        ("./café", unicodedata.normalize("NFD", "hooks/café.ts")),
    ],
)
def test_an_import_is_rewritten_to_the_file_that_it_finds(specifier, path):
    entry = f"import {{ x }} from '{specifier}'\n{REGISTER}x()"
    prepared = prepare({"hooks/a.ts": entry, path: "export const x = 1", "unused.ts": "((("})
    assert prepared.scan.problems == []
    assert list(prepared.files) == ["hooks/a.ts", path]
    assert path.replace("\u0301", "\\u0301") in prepared.files["hooks/a.ts"]


def test_cycles_and_re_exports_are_followed():
    prepared = prepare(
        {
            "a.js": "export * from './b'",
            "b.js": "export * from './a'; export { start as register } from './c'",
            "c.js": "import './a'; export const start = on => { on('turn.start', () => {}) }",
        }
    )
    assert prepared.scan.events == ["turn.start"]
    assert prepared.files["a.js"] == 'export * from "b.js"'


def test_imports_of_types_are_erased_whatever_they_name():
    top = """import type { A } from 'left-pad'
        import { type B } from '../../far'
        import { C } from './absent'
        export * from './types'
        let all: A | B | C"""
    prepared = mod("", top, **{"types.d": "export declare const only: number"})
    assert prepared.scan.problems == []
    assert prepared.files["types.d.ts"] == ""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import 'node:path'", 'cannot import "node:path": a mod imports only'),
        ("import '/etc/a.js'", "a mod imports only"),
        ("import '../a.js'", "outside the mod's folder"),
        ("import './data.json'", "the mod has no"),
        ("export * from './absent'", 'no script at "absent"'),
        ("import 'claude-code/testing'", "only a test may use the test kit"),
        ("import '\\x1b[2J\\n'", r'"\x1b[2J\n"'),
        ("await import('./a.js')", "a dynamic import()"),
        ("{ using file = open() }", "`using` declaration"),
        ("for (await using file of all()) {}", "`using` declaration"),
        ("let a = ;", "syntax error: Unexpected token"),
        ("let a = 'open", "syntax error: Unterminated string"),
        ("return 1", "syntax error: A 'return' statement"),
    ],
)
@pytest.mark.parametrize("path", ["a.js", "a.ts", "a.tsx"])
def test_what_cannot_load_is_named_with_its_line(path, code, message):
    found = problem(prepare({path: f"// One\n\n{REGISTER}{code}\nlet last\n\n"}))
    assert found.startswith(f"{path}:4: ")
    assert message in found


def test_a_syntax_error_is_placed_after_valid_types_templates_and_elements():
    text = "type A = {\n a: 1 }\nconst t = `\n`\nconst v = <a>\n text\n</a>\nf(1,\n 2 3)\n"
    assert problem(prepare({"a.tsx": text + "let z\n" * 3})).startswith("a.tsx:9: syntax error")


def test_a_variable_may_be_named_using():
    code = "let using = f; using(1)\nusing\nf; using in f; for await (using of f) using.a"
    prepared = prepare({"a.js": f"{code};const unused = $ => $.fs.read();{REGISTER}"})
    assert (prepared.scan.problems, prepared.scan.calls) == ([], [])


def test_require_is_a_warning():
    (found,) = mod("if (options.node) require('fs')").scan.problems
    assert found.warning


def test_a_module_must_export_register():
    assert "does not export register" in problem(prepare({"a.js": "export default on => {}"}))
    assert "no such file" in problem(prepare({"a.js": REGISTER}, entry="b.js"))


@pytest.mark.parametrize("path", ["a.js", "a.ts", "a.tsx"])
def test_a_bom_crlf_and_a_shebang_change_nothing(path):
    clean = "\nexport function register(on) {\n  on('turn.start', () => `a\nb`)\n}\n"
    saved = codecs.BOM_UTF8 + f"#!/usr/bin/env node{clean}".replace("\n", "\r\n").encode()
    prepared = prepare({path: saved})
    assert prepared.scan == prepare({path: clean}).scan
    assert prepared.scan.hooks[0].line == 3
    assert "`a\nb`" in prepared.files[path]


def test_another_encoding_is_named():
    assert "UTF-16" in problem(prepare({"a.js": REGISTER.encode("utf-16")}))
    assert "a.js:2: this is not valid UTF-8" in problem(prepare({"a.js": b"\n// caf\xe9"}))


def test_size_limits_count_only_the_files_that_are_reached():
    files = {"a.js": f"import './b'\n{REGISTER}", "b.js": " " * 100, "c.js": " " * 999}
    assert prepare(files, file_bytes=100, source_bytes=150).scan.problems == []
    assert "b.js: the file has 100 bytes" in problem(prepare(files, file_bytes=99))
    assert "over 120 bytes" in problem(prepare(files, source_bytes=120))


@pytest.mark.parametrize(("path", "allowed"), [("a.js", 1_990), ("a.ts", 500)])
def test_scopes_nest_up_to_a_limit(path, allowed):
    def nested(depth):
        return prepare({path: REGISTER + "{" * depth + "f()" + "}" * depth})

    assert nested(allowed).scan.problems == []
    assert "flatten" in problem(nested(2_010))
    assert "flatten" in problem(nested(50_000))


def test_compiled_lines_map_to_the_lines_of_the_author():
    text = """import type { On } from 'claude-code'

        interface Count {
          total: number
          step: number
        }
        enum Size { Small, Large }

        /** Adds a step to the total. */
        function add(
          count: Count,
        ): number {
          const view = (
            <Box gap={1}>
              <Text>total</Text>
            </Box>
          )

          if (!view) throw new Error('no view'); else count.step++
          return count.total + count.step
        }

        export function register(on: On) {

          on('turn.start', () => add({ total: 1, step: 2 }))
        }"""
    prepared = prepare({"a.tsx": text})
    origins = dict(zip(prepared.files["a.tsx"].split("\n"), prepared.lines["a.tsx"], strict=True))
    expected = {"function add": 10, "const view": 13, "throw": 19, "else": 19, "return count": 20}
    for words, line in expected.items():
        assert [origin for code, origin in origins.items() if words in code] == [line]
    assert prepared.scan.hooks[0].line == 25


def test_a_test_file_may_import_the_kit_and_is_neither_scanned_nor_rewritten():
    text = """import { test } from 'claude-code/testing'
        import { register } from './register'
        test('a', ($, on) => { const api = $; on(name, register) })"""
    inner = "export function register(on) { on('tool.call', ($, e, next) => next(e)) }"
    prepared = prepare({"a.test.ts": text, "register.ts": inner}, test=True)
    assert (prepared.scan.problems, prepared.scan.hooks) == ([], [])
    assert '"claude-code/testing"' in prepared.files["a.test.ts"]
    assert "=> next(e)" in prepared.files["register.ts"]


def compact(prepared, path="register.ts"):
    assert prepared.scan.problems == []
    return " ".join(prepared.files[path].split())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("on('a.b', ($, e, next) => next(e))", "=> next.tail(e)"),
        ("on('a.b', async ($, e, go) => await go(f(e)))", "=> go.tail(f(e))"),
        ("on('a.b', async ($, e, next) => { if (e) return await next(e) })", "return next.tail(e)"),
        ("on('a.b', async ($, e, next) => e ? await next(e) : 1)", "e ? next.tail(e) : 1"),
        ("function hook($, e, next) { return next(e) }; on('a.b', hook)", "next.tail(e)"),
        ("const hook = ($, e, next) => next(e); on('a.b', hook); on('a.c', hook)", "next.tail(e)"),
        ("const f = (n, to) => { to('a.b', ($, e, go) => go(e)) }; f(1, on)", "go.tail"),
    ],
)
def test_a_closing_call_of_next_becomes_a_tail_call(body, expected):
    assert expected in compact(mod(body))


@pytest.mark.parametrize(
    "body",
    [
        "on('a.b', async ($, e, next) => { try { return await next(e) } catch { return 1 } })",
        "on('a.b', ($, e, next) => { try { return next(e) } finally { f() } })",
        "on('a.b', ($, e, next) => { for (const x of e) return next(x) })",
        "on('a.b', ($, e, next) => later(() => next(e)))",
        "on('a.b', ($, e, next) => next(e).then(f))",
        "on('a.b', ($, e, next) => next(e) ? 1 : 2)",
        "on('a.b', ($, e, next) => next())",
        "on('a.b', ($, e, next) => next(...e))",
        "on('a.b', ($, e, next) => { next = f; return next(e) })",
        "on('a.b', ($, e, next) => { { const next = f; return next(e) } })",
        "on('a.b', async function* ($, e, next) { return next(e) })",
        "on('a.b', function again($, e, next) { f(again); return next(e) })",
        "on('a.b', f).catch(($, e, next) => next(e))",
        "on('engine.create', ($, e, next) => next(e))",
        "const hook = ($, e, next) => next(e); on('a.b', hook).catch(hook)",
        "const hook = ($, e, next) => next(e); on('a.b', hook); f(hook)",
        "const wrap = f => async ($, e, n) => [await f($, e, n)]; on('a.b', wrap(($,e,n) => n(e)))",
    ],
)
def test_other_calls_of_next_are_left_alone(body):
    assert "tail" not in compact(mod(body))


@pytest.mark.parametrize(
    ("imports", "body", "has_tail"),
    [
        ("{ add }", "add(on)", True),
        ("* as all", "all.add(on)", True),
        ("{ add }", "add(on); wrappers.forEach(add)", False),
        ("* as all", "all.add(on); all.add(wrapper)", False),
        ("* as all", "all.add(on); Object.values(all)[0](wrapper)", False),
    ],
)
def test_an_imported_helper_makes_tail_calls_only_if_always_given_on(imports, body, has_tail):
    entry = f"import {imports} from './add.js'\nexport function register(on) {{ {body} }}"
    helper = "export function add(on) { on('a.b', ($, e, next) => next(e)) }"
    prepared = prepare({"register.js": entry, "add.js": helper})
    assert ("next.tail(e)" in compact(prepared, "add.js")) is has_tail


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ("async ($, e, next) => e.a?.b ? 1 : next(e)", " (/*plan 1 a*/"),
        (
            "async ($, e, next) => { const { a, b: c } = e; return await next(e) }",
            " (/*plan 1 a,b*/",
        ),
        ("async ($, e, next) => { await f(e.a); return next(e) }", "async (/*plan 1 a*/"),
        (
            "async ($, e, next) => { for await (const a of b); return next(e) }",
            "async (/*plan 1 */",
        ),
        ("async ($, e, next) => e.a ? { [await f()]() {} } : next(e)", "async (/*plan 1 a*/"),
        ("($, { a }, next) => next.signal", "(/*plan 0 a*/"),
        ("($, { a, ...rest }) => 1", "(/*plan 0 ?*/"),
        *(
            (f"async function* ($, _, next) {{ {body} }}", f"async function* (/*plan {digit}")
            for body, digit in [
                ("for await (const c of next(1)) yield c", 3),
                ("for await (const c of next(1)) { if (c) { yield c; continue } yield f(c) }", 3),
                ("const s = next(1); for await (const c of s) yield c; return s.result", 3),
                ("for await (const c of next(1)) { yield c; f() }", 0),
                ("for await (const c of next(1)) { yield c; yield c }", 0),
                ("for await (const c of next(1)) yield* f(c)", 0),
                ("for await (const c of next(1)) f(yield c)", 0),
                ("for await (const c of next(1)) try { yield c } finally { f() }", 0),
                ("for await (const c of next(1)) for (const d of c) yield d", 0),
                ("const s = next(1); f(s); for await (const c of s) yield c", 0),
                ("yield 0; for await (const c of next(1)) yield c", 0),
            ]
        ),
        ("($, ...rest) => 1", "(/*plan 0 ?*/"),
        ("($, e, next) => next({ ...e })", "(/*plan 1 ?*/"),
        ("($, e, next) => next.to(e, 'core')", "(/*plan 0 ?*/"),
        ("($, e) => e[name]", "(/*plan 0 ?*/"),
        ("($, e) => e.hasOwnProperty('a')", "(/*plan 0 ?*/"),
        ("($, e) => ({ e })", "(/*plan 0 ?*/"),
        ("($, e) => { let all; return ({ a: all } = e) }", "(/*plan 0 ?*/"),
    ],
)
def test_a_hook_is_planned_only_as_far_as_its_source_proves(hook, expected):
    text = compact(mod(f"on('a.b', {hook})"))
    assert expected in text
    assert ("async" in text) == ("async" in expected)


def test_dropping_await_keeps_the_lines_and_the_statement():
    text = "export const register = on => { on('a.b', async ($, e, n) => { return await\nn(e) }) }"
    assert "return (\nn.tail(e))" in prepare({"a.js": text}).files["a.js"]
