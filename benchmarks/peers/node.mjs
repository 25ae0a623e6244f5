// A line in is [id, operation, ...arguments]; a line out is [id, "done" | "core" | "get", value].
import { createInterface } from 'node:readline'
import { runInNewContext } from 'node:vm'

const chains = new Map()
const waiting = new Map()
const send = (...message) => process.stdout.write(JSON.stringify(message) + '\n')

const ask = (id, what, value) =>
  new Promise((resolve) => {
    waiting.set(id, resolve)
    send(id, what, value)
  })

const operations = {
  open: (id, chain) => void chains.set(chain, []),
  close: (id, chain) => chains.delete(chain),
  load: (id, chain, source) => chains.get(chain).push(runInNewContext(source)),
  call(id, chain, event) {
    const hooks = chains.get(chain)
    const $ = { store: { get: (key) => ask(id, 'get', key) } }
    const enter = (depth, e) =>
      depth < hooks.length ? hooks[depth]($, e, (e) => enter(depth + 1, e)) : ask(id, 'core', e)
    return enter(0, event)
  },
}

createInterface({ input: process.stdin }).on('line', async (line) => {
  const [id, operation, ...rest] = JSON.parse(line)
  if (operation !== 'answer') return send(id, 'done', await operations[operation](id, ...rest))
  waiting.get(id)(rest[0])
  waiting.delete(id)
})
