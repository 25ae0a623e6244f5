// Correct uses, and mistakes. `tsc` reports a line that is expected to fail and does not.
import { atom, derive, read, update } from 'claude-code'
import type { Register } from 'claude-code'
import policy from './policy.yaml'

declare module 'claude-code' {
  interface PluginState { typed: { count: number } }
  interface EngineInterface { shop: { price(item: { sku: string }): Promise<number> } }
}

const count = atom({ plugin: 'typed', key: 'count' }, 0)
const twice = derive([count], (value) => value * 2)

export const register: Register = (on, options) => {
  on('tool.call', { tool: ['Bash', /^mcp/] }, async ($, e, next) => {
    const paid: number = await $.store.increment('paid', 1, { ttlMs: options.window })
    const page = await $.http.fetch('https://example.com', { method: 'POST', signal: next.signal })
    const answer = await $.model.complete({ model: 'small', prompt: [{ text: page.text }] })
    const choice = await $.ui.ask('Go on?', ['Yes', 'No'] as const)
    await $.clock.sleep(await $.shop.price({ sku: 'a' }), { signal: next.signal })
    await $.tool.register({ name: 'mine', description: 'Mine' })
    await $.tool.call({ tool: 'Read', file_path: 'a' })
    for await (const chunk of $.process.spawn({ argv: ['ls'] })) console.log(chunk.text)
    $.clock.after(await read($, twice), () => update($, count, (n) => n + paid)).cancel()
    if (answer.isAnswered && answer.text === choice.trim()) return { deny: e.command }
    const result = await next({ ...e, command: new URL(e.url).host })
    return result.deny === undefined ? { ...result, context: [...(result.context ?? []), 'ok'] } : result
  }).catch(($, e, next) => (next.called ? next(e) : { deny: next.error.kind }))

  on('tool.check', (_, e) => ({ decision: e.isReadOnly ? 'allow' : 'ask' }))
  on('prompt.submit', async (_, e, next) => (e.text ? next({ ...e, text: e.text.trim() }) : { drop: 'empty' }))
  on('store.get', (_, e) => ({ value: policy.includes(e.key) }))
  on('tool.*', (_, e, next) => next(e))
  on('order.place', (_, e) => ({ total: e.total }))
  on('turn.step', async function* (_, e, next) {
    for await (const chunk of next(e)) yield chunk
  })
  on('ui.render', ($, e) => {
    const { Box, Input } = $.ui.resolve(e)
    return <><Box padding={1}><Input key="name" onSubmit={(value) => value.trim()} /></Box></>
  })

  // @ts-expect-error
  on('tool.cal', (_, e, next) => next(e))
  // @ts-expect-error
  on('tool.call', () => ({ deyn: 'no' }))
  // @ts-expect-error
  on('tool.call', async () => {})
  // @ts-expect-error
  on('tool.check', () => ({ decision: 'maybe' }))
  // @ts-expect-error
  on('command.run', { comand: 'a' }, () => ({}))
  on('prompt.submit', async ($, e, next) => {
    // @ts-expect-error
    e.txet
    // @ts-expect-error
    e.text = ''
    // @ts-expect-error
    await $.store.get(1)
    // @ts-expect-error
    await $.store.gett('a')
    // @ts-expect-error
    await $.command.register({ name: 'no-description' })
    // @ts-expect-error
    await $.state.set({ plugin: 'typed', key: 'count' }, 'one')
    // @ts-expect-error
    await fetch('https://example.com')
    const { Text } = $.ui.resolve({})
    // @ts-expect-error
    void <Text blod />
    return next(e)
  })
}
