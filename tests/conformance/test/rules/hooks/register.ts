import { counter, first, others, renamed } from './parts'

export function register(on, options) {
  on('command.run', { command: 'subject' }, () => ({
    text: JSON.stringify({ options, parts: [first, others, renamed], count: ++counter.count }),
  }))
}
