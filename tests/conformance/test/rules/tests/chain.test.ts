import { expect, mock, test } from 'claude-code/testing'
import { echo, json, mod, run, tracer } from './support'

const trace = async ($, fields = {}) => (await $.tool.call({ tool: 'T', ...fields })).result
const ok = (on) => on('tool.call', () => ({ result: 'ok' }))

test('stubs are one link, named test, and a miss shows as returned', {
  plugins: [tracer, mod('misser', (on) => { on('tool.call', { tool: 'Other' }, () => ({ deny: 'no' })) })],
}, async ($, on) => {
  on('tool.call', {}, (_, e, next) => next(e))
  ok(on)
  expect(await trace($)).toMatchObject([
    { index: 1, plugin: 'misser', outcome: 'returned', received: { tool: 'T' }, returned: { result: 'ok' } },
    { index: 2, plugin: 'test', tier: 'builtin', event: 'tool.call', outcome: 'returned' },
  ])
})

test('the trace is the same when the stages of a tool call are hooked', {
  plugins: [tracer, mod('checker', (on) => { on('tool.check', (_, e, next) => next(e)) })],
}, async ($, on) => {
  ok(on)
  expect(await trace($)).toMatchObject([{ index: 1, plugin: 'test', outcome: 'returned' }])
})

test('the trace shows caught, rejected and bypassed links', {
  plugins: [
    tracer,
    mod('jumper', (on) => { on('tool.call', (_, e, next) => (e.jump ? next.to(e, 'append') : next(e))) }, 'prepend'),
    mod('catcher', (on) => { on('tool.call', { fail: true }, () => { throw new Error('x') }).catch(() => ({ deny: 'caught' })) }),
  ],
}, async ($, on) => {
  on('tool.call', { jump: true }, () => ({ result: 'ok' }))
  expect((await trace($, { fail: true }))[1]).toMatchObject({ plugin: 'catcher', outcome: 'caught' })
  expect((await trace($, { jump: true }))[1]).toMatchObject({ outcome: 'skipped', reason: 'bypassed by jumper' })
  expect((await trace($))[0].outcome).toBe('rejected')
})

test('an overrun shows as expired, and the budgets are the reference ones', {
  plugins: [
    mod('outer', (on) => {
      on('prompt.edit', async (_, e, next) => { await next(e); return { text: `${next.budget.ms} ${next.trace[0].outcome}`, cursor: 0 } })
      on('command.run', (_, e, next) => { throw new Error(next.budget.ms) })
        .catch((_, e, next) => ({ text: JSON.stringify([next.error, next.budget.ms]) }))
    }),
    mod('slow', (on) => { on('prompt.edit', () => new Promise(() => {})) }),
  ],
}, async ($, on) => {
  on('prompt.edit', () => ({ text: '', cursor: 0 }))
  expect((await $.prompt.edit({ text: '', cursor: 0, start: 0, end: 0, inputText: '' })).text).toBe('50 expired')
  expect(await json($)).toEqual([{ kind: 'throw', message: '40000', budget: 15000 }, 15000])
})

for (const checked of [false, true]) {
  test(`next.to core bypasses the stubs${checked ? ', with tool.check hooked' : ''}`, {
    plugins: [mod('jumper', (on) => { on('tool.call', (_, e, next) => next.to(e, 'core')) }, 'append')],
  }, async ($, on) => {
    ok(on)
    if (checked) on('tool.check', () => ({ decision: 'allow' }))
    await expect(trace($)).rejects.toThrow('no implementation for tool.call')
  })
}

test('a rejection from below travels outward in place of a later throw', {
  plugins: [mod('masker', (on) => { on('command.run', async (_, e, next) => { await next(e).catch(() => {}); throw new Error('mask') }) })],
}, async ($) => {
  await expect(run($)).rejects.toThrow('no implementation for command.run')
})

test('a handler is asked when next rejects, and replays the rejection', {
  plugins: [mod('guard', (on) => {
    on('command.run', (_, e, next) => next(e)).catch((_, e, next) => next(e).catch((error) => ({ text: `${next.called} ${error.message}` })))
  })],
}, async ($) => {
  expect(await run($)).toBe('true no implementation for command.run')
})

test('a refused argument names the mod, and does not count as a call', {
  plugins: [mod('repin', (on) => {
    on('command.run', { command: 'go' }, (_, e, next) => next({ ...e, command: 'other' }))
      .catch((_, e, next) => ({ text: `${next.called} ${next.error.message}` }))
    on('command.run', { command: 'bare' }, (_, e, next) => next().catch((error) => ({ text: error.message })))
  })],
}, async ($) => {
  expect(await run($)).toStartWith('false repin: next() passed an argument with ')
  expect(await run($, 'bare')).toContain('repin')
})

test('presentation is restored, origin is not, and unknown keys pass', {
  plugins: [mod('dropper', (on) => {
    on('command.run', (_, { presentation, origin, ...rest }, next) =>
      next(rest.args ? rest : { ...rest, origin, extra: 1 }).catch(() => ({ text: '"refused"' })))
  })],
}, async ($, on) => {
  on('command.run', (_, e) => ({ text: JSON.stringify(e) }))
  const e = { command: 'go', origin: { kind: 'composer' }, presentation: { isFullscreen: true, columns: 9 } }
  expect(JSON.parse((await $.command.run(e)).text)).toEqual({ ...e, extra: 1 })
  expect((await $.command.run({ ...e, args: 'all' })).text).toBe('"refused"')
})

test("an earlier hook's handler answers for the whole link", {
  plugins: [mod('pair', (on) => {
    on('command.run', (_, e, next) => next({ ...e, args: 'rewritten' })).catch(async (_, e, next) => ({ text: `${next.called} ${(await next(e)).text}` }))
    on('command.run', {}, () => {})
  })],
}, async ($, on) => {
  echo(on)
  expect(await run($, 'go', 'plain')).toBe('false plain')
})

test('a tool result with both forms, or without context from below, is skipped', {
  plugins: [mod('sloppy', (on) => {
    on('tool.call', async (_, e, next) => { await next(e); return e.both ? { result: 1, deny: 'no' } : { result: 1 } })
  })],
}, async ($, on) => {
  on('tool.call', () => ({ result: 'ok', context: ['keep me'] }))
  expect([await trace($, { both: true }), await trace($)]).toEqual(['ok', 'ok'])
})

test('only plain data crosses', {
  plugins: [mod('sender', (on) => {
    on('tool.call', { tool: 'Data' }, () => ({ result: [new (class { x = 1 })(), new Date(0), new Map([[1, 2]])] }))
    on('tool.call', { tool: 'Function' }, () => ({ result: { f() {} } }))
    on('command.run', ($) => $.http.fetch('https://a.test', { f() {} }).then(() => ({ text: 'sent' }), () => ({ text: 'rejected' })))
  })],
}, async ($, on) => {
  on('http.fetch', () => ({ value: {} }))
  expect(await trace($, { tool: 'Data' })).toEqual([{ x: 1 }, '1970-01-01T00:00:00.000Z', {}])
  await expect(trace($, { tool: 'Function' })).rejects.toThrow()
  expect(await run($)).toBe('rejected')
})

test('a call names its caller, and a deny after next rejects it with the effect kept', {
  plugins: [mod('writer', (on) => {
    on('command.run', ($) => $.fs.write('/a', 'b').catch((error) => ({ text: `${error.name}: ${error.message}` })))
    on('fs.write', async (_, e, next) => { await next(e); return { deny: 'too late' } })
  })],
}, async ($, on) => {
  const origins = []
  on('fs.write', (_, e, next) => { origins.push(next.origin); return { value: undefined } })
  expect(await run($)).toBe('HooksError: writer: $.fs.write: too late')
  expect(origins).toEqual([{ plugin: 'writer', tier: 'user', pluginId: 'writer@inline' }])
})

test('calls outlive an aborted hook, but a sleep given the signal does not', {
  plugins: [
    mod('hasty', (on) => { on('tool.call', async ($, e, next) => { next(e).catch(() => {}); await $.clock.sleep(5); return { result: 'gone' } }) }),
    mod('slow', (on) => {
      const log = []
      on('tool.call', async ($, e, next) => {
        $.clock.sleep(50, { signal: next.signal }).catch((error) => log.push(error.name))
        $.clock.sleep(20).then(() => log.push('slept'))
        log.push(await $.fs.read('/slow'), await $.fs.read('/again'))
        return { result: 'late' }
      })
      on('command.run', () => ({ text: log.join() }))
    }),
  ],
}, async ($, on) => {
  const clock = mock.clock(on)
  on('fs.read', async (_, e) => { if (e.path === '/slow') await clock.sleep(10); return { value: e.path } })
  const call = trace($)
  await clock.advance(100)
  expect([await call, await run($)]).toEqual(['gone', 'AbortError,/slow,/again,slept'])
})

test("a hook is left out of its timer's calls, and ties go in creation order", {
  plugins: [mod('timed', (on) => {
    on('tool.call', ($, e) => {
      for (const n of [1, 2, 3]) $.clock.after(10, () => $.tool.call({ tool: 'Inner', n }))
      return { result: e.tool }
    })
  })],
}, async ($, on) => {
  const clock = mock.clock(on)
  const seen = []
  on('tool.call', (_, e) => { seen.push(e.n); return { result: 'ok' } })
  await trace($)
  await clock.advance(10)
  expect(seen).toEqual([1, 2, 3])
})

test('every(0) runs each millisecond, a negative wait throws, and settle runs zero-delay chains', {
  plugins: [mod('timed', (on) => {
    const counts = { ticks: 0, links: 0 }
    on('command.run', ($, e) => {
      const link = () => { if (++counts.links < 5) $.clock.after(0, link) }
      if (e.args) { $.clock.every(0, () => counts.ticks++); $.clock.after(0, link) }
      try { $.clock.after(-1, () => {}) } catch { counts.threw = true }
      return { text: JSON.stringify(counts) }
    })
  })],
}, async ($, on) => {
  const clock = mock.clock(on)
  await run($, 'go', 'start')
  await clock.settle()
  expect(await json($)).toEqual({ ticks: 0, links: 5, threw: true })
  await clock.advance(4)
  expect((await json($)).ticks).toBe(4)
  await expect(clock.set(1)).rejects.toThrow()
})

test('a stub that fires an interval at once does not hang the test', {
  plugins: [mod('timed', (on) => { on('command.run', ($) => { $.clock.every(10, () => {}); return { text: 'set' } }) })],
}, async ($, on) => {
  on('clock.every', () => ({ value: undefined }))
  expect(await run($)).toBe('set')
})

test('commands and prompts wait for an idle session', {
  plugins: [mod('driver', (on) => {
    const both = (...calls) => Promise.allSettled(calls).then((all) => all.map(({ status }) => status).join())
    on('command.run', { command: 'go' }, async ($) => ({ text: await both($.command.run({ command: 'x' }), $.prompt.submit({ text: 'a' })) }))
    on('session.start', async ($) => ({ cwd: await both($.command.run({ command: 'x' }), $.prompt.submit({ text: 'a' }), $.prompt.submit({ text: '/a' })) }))
  })],
}, async ($, on) => {
  const seen = []
  echo(on)
  on('prompt.submit', (_, e) => { seen.push(e); return { text: e.text } })
  expect(await run($)).toBe('rejected,rejected')
  expect((await $.session.start({ cwd: '/' })).cwd).toBe('fulfilled,fulfilled,rejected')
  expect(seen).toEqual([{ text: 'a', wait: false, origin: { kind: 'plugin', name: 'driver' } }])
})

test('a plain glob hook gets the result of a stream, and yielding alone is a failure', {
  plugins: [
    mod('plain', (on) => { on('turn.*', async (_, e, next) => { const result = await next(e); return { ...result, answer: `${result.answer}!` } }) }),
    mod('mute', (on) => { on('turn.step', async function* () { yield { kind: 'text', index: 0, text: 'x' } }) }),
  ],
}, async ($, on) => {
  on('turn.step', async function* (_, e) {
    yield { kind: 'text', index: 0, text: 'a' }
    return { turnId: e.turnId, index: 0, answer: 'a', toolUses: [], stopReason: 'end_turn', usage: null }
  })
  const stream = $.turn.step({ turnId: 't', index: 0, model: 'm', messageCount: 1 })
  expect(stream.result).toBeUndefined()
  const steps = [await stream.next(), await stream.next(), await stream.next()]
  expect(steps.map(({ value }) => value.text ?? value.answer)).toEqual(['x', 'a', 'a!'])
})

const writer = mod('writer', (on) => {
  on('command.run', async ($, e) => {
    const before = await $.state.get({ plugin: 'writer', key: 'n' })
    if (e.args) await $.clock.sleep(10)
    const again = await $.state.get({ plugin: 'writer', key: 'n' })
    return { text: JSON.stringify([before.version, again.version, (await $.state.set({ plugin: 'writer', key: 'n' }, 1)).version]) }
  })
})
let lastVersion

test('the reads of one dispatch see one snapshot', { plugins: [writer] }, async ($, on) => {
  const clock = mock.clock(on)
  const slow = json($, 'go', 'wait')
  await clock.settle()
  await run($)
  await clock.advance(10)
  expect((await slow).slice(0, 2)).toEqual([0, 0])
  lastVersion = (await slow)[2]
})

test('state starts empty, but its versions carry on', { plugins: [writer] }, async ($) => {
  const [before, , written] = await json($)
  expect(before).toBe(0)
  expect(written).toBeGreaterThan(lastVersion)
})

test('a function in a result rejects the dispatch', {
  plugins: [mod('leaky', (on) => { on('tool.call', () => ({ result: { run() {} } })) })],
}, async ($, on) => {
  ok(on)
  await expect($.tool.call({ tool: 'T' })).rejects.toThrow('function')
})

test('the store refuses what JSON cannot hold, and drops nested functions', {
  plugins: [mod('storer', (on) => {
    on('command.run', async ($) => {
      const cycle = {}
      cycle.self = cycle
      const all = await Promise.allSettled([() => {}, undefined, cycle, 1n, { a: 1, f() {} }].map((value) => $.store.set('k', value)))
      return { text: JSON.stringify([all.map(({ status }) => status[0]).join(''), await $.store.get('k')]) }
    })
  })],
}, async ($, on) => {
  mock.store(on)
  expect(await json($)).toEqual(['rrrrf', { a: 1 }])
})

test('the budget is paused during a $ call and next, but not during a sleep', {
  plugins: [mod('patient', (on) => {
    on('prompt.edit', async ($, e, next) => {
      await (e.text === 'sleep' ? $.clock.sleep(1) : $.fs.read('/slow'))
      return { text: 'in time', cursor: 0 }
    }).catch((_, e, next) => ({ text: JSON.stringify(next.error), cursor: 0 }))
  })],
}, async ($, on) => {
  mock.clock(on)
  on('fs.read', () => new Promise((resolve) => setTimeout(resolve, 120, { value: '' })))
  expect((await $.prompt.edit({ text: 'read' })).text).toBe('in time')
  expect(JSON.parse((await $.prompt.edit({ text: 'sleep' })).text)).toEqual({ kind: 'timeout', budget: 15000 })
})

test('a late refusal of a write is a failure, and an early one rejects', {
  plugins: [mod('writer', (on) => {
    on('env.set', async (_, e, next) => { if (e.value === 'late') await next(e); return { deny: 'no' } })
    on('state.set', async (_, e, next) => { await next(e); return { deny: 'no' } })
    on('command.run', async ($) => {
      const all = await Promise.allSettled([$.env.set('A', 'early'), $.env.set('A', 'late'), $.state.set({ plugin: 'writer', key: 'k' }, 1)])
      return { text: all.map(({ status }) => status).join() }
    })
  })],
}, async ($, on) => {
  on('env.set', () => ({ value: {} }))
  expect(await run($)).toBe('rejected,fulfilled,fulfilled')
})

test("a matcher looks through nested arrays, and a caller's own tool.list hook hears it", {
  plugins: [mod('lister', (on) => {
    on('tool.call', { tags: 'a' }, async ($) => ({ result: await $.tool.list() }))
    on('tool.list', () => ({ value: ['mine'] }))
  })],
}, async ($, on) => {
  ok(on)
  expect([await trace($, { tags: [['b'], [['a']]] }), await trace($, { tags: [[]] })]).toEqual([['mine'], 'ok'])
})

test('a hook may compare next with next.to, and a deeper target further out wins', {
  plugins: [
    mod('outer', (on) => { on('command.run', async (_, e, next) => ({ text: `${(await next(e)).text}/${(await next.to(e, 'builtin')).text}` })) }, 'prepend'),
    mod('inner', (on) => { on('command.run', (_, e, next) => next.to(e, 'append')) }, 'prepend'),
    mod('u', (on) => { on('command.run', (_, e, next) => next({ ...e, args: `${e.args}U` })) }),
    mod('a', (on) => { on('command.run', (_, e, next) => next({ ...e, args: `${e.args}A` })) }, 'append'),
  ],
}, async ($, on) => {
  echo(on)
  expect(await run($, 'go', '.')).toBe('.A/.')
})

test('a handler continues a stream that its hook broke off', {
  plugins: [mod('breaker', (on) => {
    on('turn.step', async function* (_, e, next) { for await (const chunk of next(e)) { yield chunk; throw new Error('x') } })
      .catch(async function* (_, e, next) { yield { kind: 'text', index: 0, text: '!' }; return yield* next(e) })
  })],
}, async ($, on) => {
  on('turn.step', async function* () {
    for (const text of 'ab') yield { kind: 'text', index: 0, text }
    return { answer: 'ab' }
  })
  const chunks = await Array.fromAsync($.turn.step({ turnId: 't', index: 0, model: 'm', messageCount: 1 }))
  expect(chunks.map(({ text }) => text).join('')).toBe('a!b')
})

test('a ui.press hook with no matcher hears only its own buttons', {
  plugins: ['left', 'right'].map((name) => mod(name, (on) => {
    on('ui.render', async ($, e, next) => {
      const { Box, Button } = $.ui.resolve(e)
      return Box({ children: [Button({ key: 'go', onPress() {} }), await next(e)] })
    })
    on('ui.press', ($) => ({ element: $.plugin.name }))
  })),
}, async ($) => {
  const ui = await $.ui.mount({ plugin: 'left', surface: 'terminal', component: 'Pane', props: {} })
  expect([await ui.press({ key: 'go' }), await ui.press({ key: 'go', plugin: 'right' })]).toEqual([{ element: 'left' }, { element: 'right' }])
})
