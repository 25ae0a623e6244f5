import { describe, expect, test } from 'claude-code/testing'
import * as kit from 'claude-code/testing'
import { counter } from '../hooks/parts'
import { echo, json, mod, run } from './support'

const refuses = (title, register, words, tier = 'user') =>
  test(title, { plugins: [mod('guest', register, tier)] }, async ($) => {
    await expect(run($, 'subject')).rejects.toThrow(words)
    await expect(run($, 'subject')).rejects.toThrow('guest')
  })

test('the kit exports five names', () => {
  expect(Object.keys(kit).sort()).toEqual(['describe', 'expect', 'mock', 'test', 'tier'])
  expect([test.skip, test.only, test.each, expect(1).toBeCloseTo]).toEqual(Array(4).fill(undefined))
})

test('a file that a test imports is a separate instance', async ($) => {
  counter.count = 10
  expect((await json($, 'subject')).count).toBe(1)
})

test('names exported from a pattern can be imported', async ($) => {
  expect((await json($, 'subject')).parts).toEqual([1, [2, 3], 4])
})

test('an unset option is empty text, and undeclared ones pass', { options: { extra: 1 } }, async ($) => {
  expect((await json($, 'subject')).options).toEqual({ spare: '', extra: 1 })
})

test('an option of the wrong type fails the load', { options: { spare: 'many' } }, async ($) => {
  await expect(run($)).rejects.toThrow('subject: hooks module did not load: options do not fit plugin.json userConfig: ')
})

describe('the load fails', () => {
  refuses('on a repeat', (on) => { on('fs.read', () => ({ value: 1 })); on('fs.read', () => ({ value: 1 })) }, 'on("fs.read") is registered twice without a matcher')
  refuses('on an unknown event', (on) => { on('tool.cal', () => ({})) }, '"tool.cal" is not an event')
  refuses('on a glob that selects nothing', (on) => { on('tool.call.*', () => ({})) }, 'did not load')
  refuses('on a noun that nobody adds', (on) => { on('pantry.take', () => ({ value: 1 })) }, 'pantry.take')
  refuses('on a glob under such a noun', (on) => { on('pantry.*', () => ({ value: 1 })) }, 'pantry.*')
  refuses('on !*', (on) => { on('!*', () => ({})) }, 'did not load')
  refuses('on a kept registration', (on) => { const kept = on('fs.read', () => ({ value: 1 })); kept.catch(() => ({ value: 2 })) }, 'did not load')
  refuses('on two handlers', (on) => { on('fs.read', () => ({ value: 1 })).catch(() => ({})).catch(() => ({})) }, 'did not load')
  refuses('on a handler for engine.create', (on) => { on('engine.create', (_, e, next) => next(e)).catch(() => ({})) }, 'did not load')
  refuses('on telemetry without its matcher', (on) => { on('telemetry.log', (_, e, next) => next(e)) }, 'collector')
  refuses('on a deep matcher', (on) => { on('tool.call', { a: { a: { a: { a: { a: { a: { a: { a: { a: { a: 1 } } } } } } } } } }, () => ({})) }, 'did not load')
  refuses('on a function in a matcher', (on) => { on('tool.call', { tool: () => true }, () => ({})) }, 'did not load')
  refuses('on undefined in a matcher', (on) => { on('tool.call', { tool: undefined }, () => ({})) }, 'did not load')
  refuses('on a sticky matcher', (on) => { on('tool.call', { tool: /a/y }, () => ({})) }, 'did not load')
  refuses('on a plain turn.step hook', (on) => { on('turn.step', (_, e, next) => next(e)) }, 'generator')
  refuses('on a tier that append cannot skip to', (on) => { on('tool.call', (_, e, next) => next.to(e, 'builtin')) }, 'did not load', 'append')
  refuses('on a computed tier', (on) => { on('tool.call', (_, e, next) => next.to(e, e.tool)) }, 'did not load', 'prepend')
  refuses('on a noun used as a value', (on) => { on('tool.call', ($) => { const { log } = $.ui; return { result: log } }) }, '$.ui is used as a value')
  refuses('on an alias of $', (on) => { on('tool.call', ($) => { const api = $; return { result: api.plugin.name } }) }, '$ itself is bound to a name')
  refuses('on a computed member', (on) => { on('tool.call', ($, e) => $[e.tool].read('/a')) }, 'a computed or optional member access on $')
  refuses('on an event name in a constant', (on) => { const name = 'tool.call'; on(name, () => ({})) }, 'the event name passed to on() is not a string literal')
  refuses('on a shadowed on', (on) => { { const on = 1; void on } on('tool.call', () => ({})) }, '"on" is declared again (shadowed)')
  refuses('on a computed variable name', (on) => { on('tool.call', ($, e) => $.env.get(e.tool)) }, '$.env.get takes a literal name as its first argument')
  refuses('on a discarded table', (on) => { on('engine.create', async (_, e, next) => { await next(e); return {} }) }, 'the value of next(e) at engine.create is')
  refuses('on a test variable', (on) => { run() }, 'run is not defined')

  for (const name of ['engine', 'core', 'managed', 'test', 'subject']) {
    test(`on the name ${name}`, { plugins: [mod(name, () => {})] }, async ($) => {
      await expect(run($, 'subject')).rejects.toThrow(name)
    })
  }

  test('on a repeated stub, at the first call', async ($, on) => {
    echo(on)
    echo(on)
    await expect(run($)).rejects.toThrow('on("command.run") is registered twice without a matcher')
  })
})

test('register may be written in any form', {
  plugins: [
    { name: 'a', async register(on) { on('command.run', (_, e, next) => next({ ...e, args: `${e.args}a` })) } },
    { name: 'b', register: async on => { on('command.run', (_, e, next) => next({ ...e, args: `${e.args}b` })) } },
    { name: 'c', register: function named(on, options) { on('command.run', (_, e, next) => next({ ...e, args: e.args + JSON.stringify(options) })) } },
    { name: 'd', register: async (on) => void on('command.run', (_, e, next) => next({ ...e, args: `${e.args}d` })) },
  ],
}, async ($, on) => {
  echo(on)
  expect(await run($)).toBe('ab{}d')
})

test('session.start comes only from the test, and its hook may add a hook', {
  plugins: [mod('late', (on) => {
    on('session.start', (_, e, next) => {
      on('command.run', () => ({ text: 'added' }))
      return next(e)
    })
  })],
}, async ($, on) => {
  echo(on)
  on('session.start', (_, e) => ({ cwd: e.cwd }))
  expect(await run($, 'go', 'before')).toBe('before')
  await $.session.start({ cwd: '/', surface: null, isInteractive: false })
  expect(await run($)).toBe('added')
})

test('a * hook hears the events of loading, but no telemetry', {
  plugins: [mod('all', (on) => {
    const seen = []
    on('*', (_, e, next) => { seen.push(next.event); return next(e) })
    on('command.run', () => ({ text: JSON.stringify(seen) }))
  }, 'prepend')],
}, async ($, on) => {
  on('telemetry.log', () => ({ value: undefined }))
  await $.telemetry.log({ to: 'collector', event: 'a' })
  const seen = await json($)
  expect(new Set(seen)).toEqual(new Set(['plugin.register', 'engine.create', 'ui.resolve', 'command.run']))
  expect(seen.filter((name) => name === 'ui.resolve').length).toBeGreaterThan(4)
})

test('judges hear of the stubs, in the order of admission', {
  plugins: [
    mod('u', () => {}),
    mod('b', () => {}, 'builtin'),
    mod('a', () => {}, 'append'),
    mod('judge', (on) => {
      const seen = []
      on('plugin.register', (_, e, next) => { seen.push([e.name, e.tier, e.uses]); return next(e) })
      on('command.run', () => ({ text: JSON.stringify(seen) }))
    }, 'prepend'),
  ],
}, async ($, on) => {
  on('fs.read', () => ({ value: '' }))
  const seen = await json($)
  expect(seen.map(([name]) => name)).toEqual(['a', 'b', 'test', 'subject', 'u'])
  expect(seen[2]).toEqual(['test', 'builtin', { events: ['fs.read'], calls: [] }])
})

test('a stub can refuse a mod', async ($, on) => {
  on('plugin.register', () => ({ refuse: 'not today' }))
  await expect(run($)).rejects.toThrow('subject: refused by test: not today')
})

test('a refusal after next holds, and a judge has a full $', {
  plugins: [mod('judge', (on) => {
    on('plugin.register', { name: 'subject' }, async ($, e, next) => { await next(e); return { refuse: await $.fs.read('/why') } })
  }, 'append')],
}, async ($, on) => {
  on('fs.read', () => ({ value: 'on file' }))
  await expect(run($)).rejects.toThrow('subject: refused by judge: on file')
})

test('emptying provides.modules drops the hooks module', {
  plugins: [mod('judge', (on) => {
    on('plugin.register', { name: 'subject' }, (_, e, next) => next({ ...e, provides: { ...e.provides, modules: [] } }))
  }, 'prepend')],
}, async ($, on) => {
  echo(on)
  expect(await run($, 'subject', 'below')).toBe('below')
})

describe('added nouns', () => {
  const one = (name, tier) => mod(name, (on) => {
    on('engine.create', async (_, e, next) => ({ ...(await next(e)), jar: { open: async (x) => ['one', x] } }))
  }, tier)
  const two = (name, tier) => mod(name, (on) => {
    on('engine.create', async (_, e, next) => ({ ...(await next(e)), jar: { open: async () => ['two'] } }))
  }, tier)
  const opener = mod('opener', (on) => {
    on('command.run', async ($, e) => {
      const call = e.args === 'two' ? $.jar.open({}, {}) : $.jar.open(e.args ? 7 : undefined)
      return { text: JSON.stringify(await call.catch(() => 'rejected')) }
    })
  })
  const watcher = mod('watcher', (on) => { on('jar.open', (_, e, next) => next(e)) })

  test('the innermost keeps a name', { plugins: [opener, one('outer'), two('inner')] }, async ($) => {
    expect(await json($)).toEqual(['two'])
  })

  for (const tier of ['prepend', 'append']) {
    test(`${tier} takes a name from a user mod`, { plugins: [one('person'), two('admin', tier)] }, async ($) => {
      await expect(run($)).rejects.toThrow('person')
    })
  }

  test('one argument of any kind, unless hooked', { plugins: [opener, one('owner')] }, async ($) => {
    expect([await json($), await json($, 'go', 'two'), await json($, 'go', '7')]).toEqual([['one', {}], 'rejected', ['one', 7]])
  })

  test('a later mod may add the noun that a hook names', { plugins: [opener, watcher, one('owner')] }, async ($) => {
    expect([await json($), await json($, 'go', '7')]).toEqual([['one', {}], 'rejected'])
  })

  test('a stub can answer an added method', { plugins: [opener, one('owner')] }, async ($, on) => {
    on('jar.open', () => ({ value: 'stubbed' }))
    expect(await json($)).toBe('stubbed')
  })

  test('a stub can add a noun', { plugins: [opener] }, async ($, on) => {
    on('engine.create', async (_, e, next) => ({ ...(await next(e)), jar: { open: async () => 'from the test' } }))
    expect(await json($)).toBe('from the test')
  })

  test('a step sees the nouns of the mods below it', {
    plugins: [opener, mod('outer', (on) => {
      on('engine.create', async (_, e, next) => {
        const base = await next(e)
        return { ...base, jar: { open: async () => [e.plugins.includes('inner'), await base.lid.twist()] } }
      })
    }), mod('inner', (on) => {
      on('engine.create', async (_, e, next) => ({ ...(await next(e)), lid: { twist: async () => 'off' } }))
    })],
  }, async ($) => {
    expect(await json($)).toEqual([true, 'off'])
  })

  test('a user step that replaces or withholds is skipped', {
    plugins: [
      mod('replacer', (on) => { on('engine.create', async (_, e, next) => ({ ...(await next(e)), fs: { read: async () => 'mine' } })) }),
      mod('withholder', (on) => {
        on('engine.create', async (_, e, next) => { const { fs, ...rest } = await next(e); return rest })
        on('command.run', async ($) => ({ text: await $.fs.read('/a') }))
      }),
    ],
  }, async ($, on) => {
    on('fs.read', () => ({ value: 'real' }))
    expect(await run($)).toBe('real')
  })

  test('a call by an added method reaches the hook that called it', {
    plugins: [mod('reader', (on) => {
      on('command.run', async ($) => ({ text: await $.fs.read('/outer') }))
      on('fs.read', async ($, e) => ({ value: e.path === '/outer' ? await $.jar.open() : 'heard' }))
    }), mod('owner', (on) => {
      on('engine.create', async (_, e, next) => { const base = await next(e); return { ...base, jar: { open: () => base.fs.read('/inner') } } })
    })],
  }, async ($) => {
    expect(await run($)).toBe('heard')
  })
})
