import { expect, mock, test } from 'claude-code/testing'
import { json, mod, run } from './support'

const form = mod('form', (on) => {
  const log = []
  let renders = 0
  on('command.run', ($, e) => { if (e.args) $.ui.invalidate('ui.render'); return { text: JSON.stringify(log) } })
  on('ui.render', { component: 'Pane' }, ($, e) => {
    const { Box, Button, Code, Input, Markdown, Progress, Select, Text } = $.ui.resolve(e)
    return (
      <Box>
        <Text key="renders">{++renders}</Text>
        <Input key="name" value="Ada" onSubmit={(text) => log.push(`submit ${text}`)} onInput={(text) => log.push(`change ${text}`)} />
        <Select key="size" options={[{ value: 's' }, { value: 'l' }]} onSelect={(value) => log.push(value)} />
        <Markdown key="help" text="See [this](https://a.test)" onLinkPress={(link) => log.push(link.href)} />
        <Code source="let x" />
        <Progress label="Copying" value={1} max={4} />
        <Button onPress={() => { throw new Error('stuck') }}>Jam</Button>
        <Button key="nap" onPress={async () => { log.push('asleep'); await $.clock.sleep(10); log.push('awake') }}>Nap</Button>
        <Button key="read" onPress={() => void $.fs.read('/a').then((text) => log.push(text))}>Read</Button>
      </Box>
    )
  })
})
const FORM = { plugins: [form] }
const mount = ($, more = {}) => $.ui.mount({ plugin: 'form', surface: 'terminal', component: 'Pane', props: {}, ...more })

test("the host's own drawing needs no stub, and a surface has no default", async ($) => {
  const ui = await mount($)
  expect([await ui.drawn(), await ui.keepsBeneath(), ui.surface]).toEqual([{ type: 'engine', ref: expect.anything() }, true, 'terminal'])
  await expect(mount($, { surface: undefined })).rejects.toThrow('surface')
  await expect(mount($, { surface: 'watch' })).rejects.toThrow('watch')
})

test('a root names its mod, and a handler is only a handle', FORM, async ($) => {
  const ui = await mount($)
  const { children, ...root } = await ui.drawn()
  expect(root).toEqual({ type: 'Box', part: { plugin: 'form' } })
  expect(children[6]).toEqual({ type: 'Button', props: { key: 'Jam', label: 'Jam' }, press: { plugin: 'form', handle: expect.any(Number) } })
  expect(await ui.find({ key: 'Jam' })).toEqual({ type: 'Button', key: 'Jam', props: { key: 'Jam', label: 'Jam' }, text: 'Jam', children: [] })
  expect(await ui.keepsBeneath()).toBe(false)
})

test('text covers all that an element shows, and Progress is itself only on mobile', FORM, async ($) => {
  const [ui, phone] = [await mount($), await mount($, { surface: 'mobile' })]
  for (const text of ['Ada', /See \[this/g, 'let x', 'Copying', '25%']) expect(await ui.find({ type: 'Box', text })).toBeDefined()
  expect(await ui.find({ type: 'Progress' })).toBeUndefined()
  expect((await phone.find({ type: 'Progress' })).text).toBe('Copying 25%')
  expect([typeof ui.resize, typeof phone.resize]).toEqual(['function', 'undefined'])
})

test('inputs, selects and links reach their handlers', FORM, async ($) => {
  const ui = await mount($)
  await ui.input({ key: 'name', text: 'B', kind: 'change' })
  expect(await ui.input({ key: 'name', text: 'Bo' })).toEqual({ element: 'name', value: 'Bo' })
  await ui.select({ key: 'size', value: 'l' })
  await ui.press({ key: 'help', link: { href: 'https://a.test' } })
  expect(await json($)).toEqual(['change B', 'submit Bo', 'l', 'https://a.test'])
  await expect(ui.press({ key: 'Jam' })).rejects.toThrow('stuck')
  await expect(ui.press({ key: 'name' })).rejects.toThrow('name')
})

test('a press waits for work left running, but not for the mock clock', FORM, async ($, on) => {
  const clock = mock.clock(on)
  on('fs.read', () => ({ value: 'read' }))
  const ui = await mount($)
  await ui.press({ key: 'read' })
  await ui.press({ key: 'nap' })
  expect(await json($)).toEqual(['read', 'asleep'])
  await clock.advance(10)
  expect((await json($)).at(-1)).toBe('awake')
})

test('a drawing is drawn again only when it is stale or told to', FORM, async ($) => {
  const ui = await mount($)
  const renders = async () => (await ui.find({ key: 'renders' })).text
  expect([await renders(), await renders()]).toEqual(['1', '1'])
  await run($, 'go', 'invalidate')
  expect([await renders(), await renders()]).toEqual(['2', '2'])
  await ui.redraw()
  expect(await renders()).toBe('3')
})

test('without a handle, an action needs exactly one element', FORM, async ($) => {
  const target = { plugin: 'form', key: 'size', value: 's' }
  await expect($.ui.select(target)).rejects.toThrow('no Select')
  await $.ui.render({ surface: 'terminal', component: 'Pane', requestId: 'a', props: {} })
  await $.ui.select(target)
  await mount($, { requestId: 'b' })
  await expect($.ui.select(target)).rejects.toThrow('several')
  await $.ui.select({ ...target, requestId: 'b' })
  expect(await json($)).toEqual(['s', 's'])
})

test('an unknown prop or a write to state skips the hook, and a foreign element rejects', {
  plugins: [mod('form', (on) => {
    on('ui.render', async ($, e) => {
      if (e.props.write) await $.state.set({ plugin: 'form', key: 'n' }, 1)
      return e.props.tree
    })
  })],
}, async ($) => {
  for (const props of [{ tree: { type: 'Text', props: { blink: true } } }, { tree: { type: 'Box' }, write: true }]) {
    expect((await (await mount($, { props })).drawn()).type).toBe('engine')
  }
  await expect(mount($, { props: { tree: { type: 'Svg', props: { source: '<svg/>' } } } })).rejects.toThrow('Svg')
})

test('an element that the surface lacks is a fragment there', {
  plugins: [mod('form', (on) => { on('ui.render', ($, e) => $.ui.resolve(e).Svg({ source: '<svg/>' })) })],
}, async ($) => {
  const types = ['terminal', 'desktop'].map(async (surface) => (await (await mount($, { surface })).drawn()).type)
  expect(await Promise.all(types)).toEqual(['Box', 'Svg'])
})

const band = (name) => mod(name, (on) => {
  on('ui.render', { component: 'AbovePrompt' }, async ($, e, next) => {
    const { Box, Text } = $.ui.resolve(e)
    if (e.props.hasSurvey) return next(e)
    return <Box><Text>{e.plugin}</Text>{e.props.keep && (await next(e))}</Box>
  })
})

test('each mod draws its own row of the band', { plugins: [band('form'), band('other')] }, async ($, on) => {
  on('ui.render', () => ({ type: 'Text', children: ['stub'] }))
  const ui = await mount($, { component: 'AbovePrompt', props: { keep: true } })
  expect((await ui.drawn()).children.map(({ part }) => part.plugin)).toEqual(['form', 'other', 'test'])
  expect([(await ui.find({})).text, await ui.keepsBeneath()]).toEqual(['formotherstub', true])
  await ui.redraw({})
  await expect(ui.keepsBeneath()).rejects.toThrow('ui.render')
  await ui.redraw({ hasSurvey: true })
  expect(await ui.drawn()).toEqual({ type: 'Text', children: ['stub'], part: { plugin: 'test' } })
})

test('a hook on the list arranges the rows', {
  plugins: [band('form'), band('other'), mod('flipper', (on) => {
    on('ui.render', { component: 'AbovePromptList' }, (_, e, next) => next({ ...e, props: { ...e.props, rows: e.props.rows.toReversed() } }))
  })],
}, async ($) => {
  expect((await (await mount($, { component: 'AbovePrompt' })).find({})).text).toBe('otherform')
})

test("texts make a label, a Link shows its address, and a Text's key is no prop", {
  plugins: [mod('list', (on) => {
    on('ui.render', ($, e) => {
      const { Box, Button, Link, Text } = $.ui.resolve(e)
      return <Box><Text key="a">x</Text><Button onPress={() => {}}>Top {5}</Button><Link href="https://a.test">!</Link><Link href="https://b.test" label="B" /></Box>
    })
  })],
}, async ($) => {
  const ui = await mount($, { plugin: 'list' })
  expect((await ui.drawn()).children[0]).toEqual({ type: 'Text', children: ['x'] })
  expect((await ui.find({ type: 'Button' })).props).toEqual({ key: 'Top 5', label: 'Top 5' })
  expect((await ui.findAll({ type: 'Link' })).map(({ text }) => text)).toEqual(['https://a.test!', 'B'])
})
