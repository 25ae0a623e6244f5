import { describe, expect, mock, test } from 'claude-code/testing'
import { json, mod, run } from './support'

test('inputs are not completed', async ($, on) => {
  on('command.run', (_, e) => ({ text: JSON.stringify(e) }))
  expect((await $.command.run({ command: 'go' })).text).toBe('{"command":"go"}')
  expect(() => on('fs.read', () => ({ value: '' }))).toThrow('on("fs.read") after the test first called $')
  expect([$.fs, $.state, $.ui.close, $.classic.PreToolUse]).toEqual(Array(4).fill(undefined))
})

test('a stub that throws is only skipped, and an unanswered log is dropped', {
  plugins: [mod('reader', (on) => {
    on('command.run', ($) => { $.ui.toast('hi'); return $.fs.read('/a').catch((error) => ({ text: error.message })) })
  })],
}, async ($, on) => {
  on('fs.read', () => { throw new Error('broken') })
  expect(await run($)).toBe('reader: $.fs.read: no implementation for fs.read')
})

test("any value reaches the caller, and a stub has a mod's $", {
  plugins: [mod('caller', (on) => {
    on('command.run', async ($) => ({ text: JSON.stringify([await $.process.run(['a']), await $.env.get('A'), typeof (await $.env.get('toString'))]) }))
  })],
}, async ($, on) => {
  mock.env(on, { A: '1' })
  on('process.run', async (api) => ({ value: [api.plugin.name, await api.env.get('A')] }))
  expect(await json($)).toEqual([['test', '1'], '1', 'undefined'])
})

test('work that a hook left running has reached the stubs when the call resolves', {
  plugins: [mod('eager', (on) => {
    on('command.run', ($) => { $.fs.read('/a').then((text) => $.fs.write('/b', text)); return {} })
  })],
}, async ($, on) => {
  const written = []
  on('fs.read', () => ({ value: 'text' }))
  on('fs.write', (_, e) => { written.push(e.text); return { value: undefined } })
  await run($)
  expect(written).toEqual(['text'])
})

test('events that are raised together arrive in order', async ($, on) => {
  const seen = []
  on('command.run', (_, e) => { seen.push(e.args); return {} })
  for (let round = 0; round < 50; round++) {
    await run($, 'go', 'a')
    await Promise.all([run($, 'go', 'b'), run($, 'go', 'c')])
  }
  expect(seen.join('')).toBe('abc'.repeat(50))
})

test("a stub moves any mod's focus", {
  plugins: [mod('form', (on) => { on('command.run', async ($) => ({ text: (await $.ui.focus({ requestId: 'main', key: 'name' })).deny })) })],
}, async ($, on) => {
  on('ui.focus', (_, e) => ({ deny: `${e.origin.kind} ${e.plugin} ${e.element}` }))
  expect(await run($)).toBe('plugin form name')
})

test('classic events get their envelope', async ($, on) => {
  const seen = []
  on('classic.*', (_, e) => { seen.push(e); return {} })
  await $.classic.SessionStart({ source: 'clear' })
  await $.classic.Stop({ cwd: '/given' })
  expect(seen).toEqual([
    { hook_event_name: 'SessionStart', source: 'clear', session_id: expect.any(String), transcript_path: '', cwd: expect.stringMatching(/\/rules$/) },
    expect.objectContaining({ hook_event_name: 'Stop', cwd: '/given' }),
  ])
})

test('mock.session lists the stored rows', {
  plugins: [mod('noter', (on) => {
    on('session.append', (_, e, next) => (e.message.content[0].text === 'bad' ? { deny: 'no' } : next(e)))
    on('command.run', async ($, e) => ({ text: JSON.stringify(await $.session.append({ message: { type: 'user', content: [{ type: 'text', text: e.args }] } })) }))
  })],
}, async ($, on) => {
  const session = mock.session(on)
  const { uuid } = await json($, 'go', 'good')
  expect(await json($, 'go', 'bad')).toEqual({ deny: 'no' })
  expect(session.appended()).toMatchObject([{ uuid, door: 'note', origin: { kind: 'plugin', name: 'noter' }, message: { content: [{ text: 'good' }] } }])
})

test('a question is padded, and has a header', {
  plugins: [mod('asker', (on) => { on('command.run', async ($) => ({ text: await $.ui.ask('Go on?') })) })],
}, async ($, on) => {
  on('tool.call', (_, { questions: [asked] }) => ({ result: { answers: { 'Go on?': `${asked.header}: ${asked.options.map(({ label }) => label)}` } } }))
  expect(await run($)).toBe('Plugin: Yes,No')
})

describe('a tool call', () => {
  const stages = mod('stages', (on) => {
    const log = []
    on('tool.call', (_, e, next) => { log.push('call'); return next(e) })
    on('classic.PreToolUse', (_, e, next) => { log.push('pre'); return e.pre ?? next(e) })
    on('tool.check', (_, e, next) => { log.push('check'); return e.input.verdict ?? next(e) })
    on('tool.run', async (_, e, next) => { log.push('run'); if (e.twice) await next(e); return next(e) })
    on('command.run', { command: 'log' }, () => ({ text: log.join() }))
    on('command.run', { command: 'call' }, async ($, e) => ({ text: JSON.stringify(await $.tool.call(JSON.parse(e.args))) }))
  })
  const options = { plugins: [stages] }
  const stub = (on, calls = []) => {
    on('tool.call', (_, e) => ({ result: calls.push(e) }))
    return calls
  }

  test('passes each stage in order on its way to the stub', options, async ($, on) => {
    const calls = stub(on)
    expect(await $.tool.call({ tool: 'T', twice: true })).toEqual({ result: 2 })
    await $.tool.call({ tool: 'T', tool_use_id: 'mine', pre: { updatedInput: { size: 2 } } })
    expect(await run($, 'log')).toBe('call,pre,check,run,call,pre,check,run')
    expect(calls[0].tool_use_id).toEqual(expect.any(String))
    expect(calls[2]).toEqual({ tool: 'T', tool_use_id: 'mine', size: 2 })
  })

  test('that a stage denies is an error result, and a deny for a mod', options, async ($, on) => {
    const calls = stub(on)
    for (const fields of [{ pre: { deny: 'why' } }, { pre: { ask: 'why' } }, { verdict: { decision: 'deny', reason: 'why' } }, { verdict: { decision: 'ask', reason: 'why' } }]) {
      expect(await $.tool.call({ tool: 'T', ...fields })).toMatchObject({ isError: true, text: expect.stringContaining('why') })
      expect(await json($, 'call', JSON.stringify({ tool: 'T', ...fields }))).toEqual({ deny: expect.stringContaining('why') })
    }
    expect(calls).toEqual([])
  })

  test('that needs approval gets it from a stub', options, async ($, on) => {
    stub(on)
    on('classic.PermissionRequest', (_, e) => ({ decision: { behavior: e.tool_input.behavior, message: 'declined' } }))
    const call = (behavior) => $.tool.call({ tool: 'T', verdict: { decision: 'ask' }, behavior })
    expect([await call('allow'), await call('deny')]).toMatchObject([{ result: 1 }, { isError: true, text: 'declined' }])
  })

  test('is the only way to a tool.check that needs no stub', async ($) => {
    await expect($.tool.check({ tool: 'T', input: {} })).rejects.toThrow('no implementation for tool.check')
  })
})

test('equality looks inside collections, dates and errors', () => {
  const unequal = [[new Set([1]), new Set([2])], [new Map([[1, [2]]]), new Map([[1, [3]]])], [new Date(0), new Date(1)], [/a/, /a/i], [new Error('a'), new Error('b')], [new Uint8Array(1), new Uint8Array(2)], [[], {}], [0, -0]]
  for (const [left, right] of unequal) {
    expect(left).not.toEqual(right)
    expect(left).toEqual(structuredClone(left))
  }
  const [a, b] = [{}, {}]
  Object.assign(a, { self: a })
  Object.assign(b, { self: b })
  expect(a).toEqual(b)
})

test('a failed check shows both sides after the message', async () => {
  expect(() => expect({ a: [1] }, 'sizes').toEqual({ a: [expect.any(String)] })).toThrow(/^sizes\n[^]*expect\.any[^]*\{ a: \[1\] \}/)
  expect(() => expect(undefined).not.toContain('a')).toThrow('not a string or an iterable')
  expect(() => { throw new Error('whole') }).not.toThrow({ message: 'who' })
  expect(2n).toBeGreaterThanOrEqual(2)
  expect({ 'a.b': [undefined] }).toHaveProperty(['a.b', '0'])
  await expect(Promise.reject({ code: 1 })).rejects.toMatchObject({ code: 1 })
  await expect(Promise.resolve(1)).resolves.not.toBe(2)
})

test('the host completes a note, a spawn and a move of the focus', {
  plugins: [mod('busy', (on) => {
    on('command.run', async ($) => {
      await $.session.append({ message: { type: 'user', content: 'note' } })
      await $.agent.spawn({ prompt: 'go' })
      return $.ui.focus({ requestId: 'side', key: 'box' })
    })
  })],
}, async ($, on) => {
  const [session, seen] = [mock.session(on), []]
  on('agent.spawn', (_, e) => (seen.push(e), { model: 'm' }))
  on('ui.focus', (_, e) => (seen.push(e), {}))
  await run($)
  expect(session.appended()).toMatchObject([{ message: { role: 'user', isMeta: true } }])
  expect(seen).toMatchObject([
    { tool: 'Agent', subagent_type: 'general-purpose', subagentType: 'general-purpose' },
    { component: 'Pane', requestId: 'side', element: 'box', plugin: 'busy' },
  ])
})

test('a denied check names the mod that denied it', {
  plugins: [
    mod('relay', (on) => { on('tool.check', (_, e, next) => next(e)) }),
    mod('strict', (on) => { on('tool.check', () => ({ decision: 'deny', reason: 'never' })) }),
  ],
}, async ($) => {
  expect((await $.tool.call({ tool: 'T' })).result).toBe('Error: Permission to use T denied by plugin strict: never')
})
