// Loose forms that Claude Code accepts, and that mods and their tests rely on.
import { expect, test } from 'claude-code/testing'
import { json, mod, run } from './support'

test('a tool may answer with an undefined result', {
  plugins: [mod('adviser', (on) => {
    on('tool.call', async ($, e, next) => {
      if (e.tool === 'Refused') return { result: undefined, deny: 'no' }
      if (e.tool === 'Shapeless') return { text: 'lost' }
      return { ...(await next(e)), context: ['try again'] }
    })
  })],
}, async ($, on) => {
  const failed = { isError: true, text: 'Exit code 1' }
  on('tool.call', () => ({ ...failed, result: undefined }))
  expect(await $.tool.call({ tool: 'Bash' })).toEqual({ ...failed, result: null, context: ['try again'] })
  expect(await $.tool.call({ tool: 'Refused' })).toEqual({ deny: 'no' })
  expect(await $.tool.call({ tool: 'Shapeless' })).toMatchObject(failed)
})

test('a stub may return nothing for a call that returns nothing', {
  plugins: [mod('herald', (on) => {
    on('command.run', ($) => { $.ui.toast('saved'); return { text: 'done' } })
  })],
}, async ($, on) => {
  const toasts = []
  on('ui.toast', (_, e) => { toasts.push(e.text) })
  expect(await run($)).toBe('done')
  expect(toasts).toEqual(['saved'])
})

test('a new section may have any id, and the traits of a prompt are a list', {
  plugins: [mod('style', (on) => {
    on('prompt.compose', async ($, e, next) => {
      const added = e.traits.includes('print') ? [] : ['brief', 'house:tone']
      const { sections } = await next(e)
      return { sections: [...sections, ...added.map((id) => ({ id, text: id, scope: 'session' }))] }
    })
    on('command.run', async ($) => ({ text: JSON.stringify((await $.prompt.compose()).sections) }))
  })],
}, async ($, on) => {
  on('prompt.compose', () => ({ sections: [{ id: 'intro', text: 'Hello.', scope: 'shared' }] }))
  expect((await json($)).map(({ id }) => id)).toEqual(['intro', 'brief', 'house:tone'])
})

test('a rewrite is not blamed for an odd field that it only passes on', {
  plugins: [mod('shouter', (on) => {
    on('command.run', ($, e, next) => next({ ...e, args: e.args.toUpperCase() }))
  })],
}, async ($, on) => {
  on('command.run', (_, e) => ({ text: e.args }))
  expect(await $.command.run({ command: 'go', args: 'a', presentation: 'text' })).toEqual({ text: 'A' })
})

test("a mod's provenance is its id", { plugins: [mod('guest', () => {})] }, async ($, on) => {
  const ids = []
  on('plugin.register', (_, e, next) => { ids.push(e.provenance); return next(e) })
  await run($, 'subject')
  expect(ids).toContain('guest@inline')
})

test('a bad option is named by its title', { options: { spare: 'many' } }, async ($) => {
  await expect(run($)).rejects.toThrow('userConfig: Spare must be a number')
})

test('a gap may be the name of a step', {
  plugins: [mod('airy', (on) => { on('ui.render', ($, e) => $.ui.resolve(e).Box({ gap: 'xs' })) })],
}, async ($) => {
  const ui = await $.ui.mount({ plugin: 'airy', surface: 'desktop', component: 'Pane', props: {} })
  expect((await ui.find({ type: 'Box' })).props).toEqual({ gap: 'xs' })
})
