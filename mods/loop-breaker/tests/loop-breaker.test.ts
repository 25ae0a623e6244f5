import { expect, test } from 'claude-code/testing'

const ls = { tool: 'Bash', command: 'ls' }
const once = { options: { limit: 1 } }

test('the fourth identical call does not run', async ($, on) => {
  let runs = 0
  on('tool.call', () => ({ result: ++runs }))
  for (let i = 0; i < 3; i++) await $.tool.call(ls)
  expect((await $.tool.call(ls)).deny).toContain('4 times')
  expect(runs).toBe(3)
  expect((await $.command.run({ command: 'loops', args: '' })).text).toBe('Stopped: Bash 1')
})

test('another call ends the streak', once, async ($, on) => {
  on('tool.call', () => ({ result: 'ok' }))
  await $.tool.call(ls)
  await $.tool.call({ tool: 'Bash', command: 'pwd' })
  expect((await $.tool.call(ls)).result).toBe('ok')
})

test('the order of the arguments does not matter', once, async ($, on) => {
  on('tool.call', () => ({ result: 'ok' }))
  await $.tool.call({ tool: 'Grep', pattern: 'a', path: 'b' })
  expect((await $.tool.call({ tool: 'Grep', path: 'b', pattern: 'a' })).deny).toBeDefined()
})

test('the pane lists what was stopped, and resets it', once, async ($, on) => {
  on('tool.call', () => ({ result: 'ok' }))
  await $.tool.call(ls)
  await $.tool.call(ls)
  const site = { plugin: 'loop-breaker', surface: 'terminal', component: 'Pane', props: {} }
  const pane = await $.ui.mount(site)
  expect(await pane.find({ text: 'Bash: 1' })).toBeDefined()
  await pane.press({ key: 'reset' })
  expect(await pane.find({ text: 'No loops' })).toBeDefined()
  expect((await $.tool.call(ls)).result).toBe('ok')
})
