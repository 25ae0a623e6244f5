// Stops an agent that keeps making the very same tool call. Any other call ends the streak.
import { atom, read, update } from 'claude-code'
import type { EngineInterface, EventOf, On } from 'claude-code'

const NO_STREAK = { call: '', length: 0 }

const streak = atom({ plugin: 'loop-breaker', key: 'streak' } as const, NO_STREAK)
const stopped = atom({ plugin: 'loop-breaker', key: 'stopped' } as const, [])

/** The same for the same tool and arguments. Arguments can be large, so only a hash is kept. */
async function fingerprint({ tool_use_id, requestMeta, ...call }: EventOf<'tool.call'>): Promise<string> {
  const text = JSON.stringify(call, (_, value) =>
    value?.constructor === Object
      ? Object.fromEntries(Object.keys(value).sort().map((key) => [key, value[key]]))
      : value,
  )
  const hash = await crypto.subtle.digest('SHA-256', new TextEncoder().encode(text))
  return new Uint8Array(hash).toBase64()
}

function withOneMore(rows: { tool: string; count: number }[], tool: string) {
  const count = (rows.find((row) => row.tool === tool)?.count ?? 0) + 1
  return [{ tool, count }, ...rows.filter((row) => row.tool !== tool)]
}

async function reset($: EngineInterface) {
  await update($, streak, () => NO_STREAK)
  await update($, stopped, () => [])
}

export function register(on: On, { limit }: { limit: number }) {
  on('session.start', async ($, e, next) => {
    await $.command.register({ name: 'loops', description: 'Show stopped loops', argumentHint: '[reset]' })
    return next(e)
  })

  on('tool.call', async ($, e, next) => {
    const call = await fingerprint(e)
    const { length } = await update($, streak, (last) => ({
      call,
      length: last.call === call ? last.length + 1 : 1,
    }))
    if (length <= limit) return next(e)
    await update($, stopped, (rows) => withOneMore(rows, e.tool))
    return { deny: `You have made this exact call ${length} times in a row. Try another approach.` }
  })

  on('command.run', { command: 'loops' }, async ($, e) => {
    if (e.args?.trim() === 'reset') await reset($)
    const rows = await read($, stopped)
    const counts = rows.map(({ tool, count }) => `${tool} ${count}`).join(', ')
    return { text: counts ? `Stopped: ${counts}` : 'No loops so far.' }
  })

  on('ui.render', { component: 'Pane' }, async ($, e) => {
    const { Box, Button, Text } = $.ui.resolve(e)
    const rows = await read($, stopped)
    return (
      <Box flexDirection="column">
        <Text bold>{rows.length ? 'Stopped loops' : 'No loops so far'}</Text>
        {rows.map(({ tool, count }) => <Text key={tool}>{tool}: {count}</Text>)}
        {rows.length > 0 && <Button key="reset" label="Reset" onPress={() => reset($)} />}
      </Box>
    )
  })
}
