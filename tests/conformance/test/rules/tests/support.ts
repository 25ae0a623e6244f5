export const mod = (name, register, tier = 'user') => ({ name, tier, register })
export const run = async ($, command = 'go', args = '') => (await $.command.run({ command, args })).text
export const json = async ($, command = 'go', args = '') => JSON.parse(await run($, command, args))
export const echo = (on) => on('command.run', (_, e) => ({ text: e.args }))

// Answers a tool call with the trace of the links below it.
export const tracer = mod('tracer', (on) => {
  on('tool.call', async ($, e, next) => {
    await next(e).catch(() => {})
    return { result: next.trace }
  })
}, 'prepend')
