export function register(on) {
  on('command.run', { command: 'fingerprint' }, async ($, e) => {
    const name = new TextEncoder().encode(new URL(e.args).hostname)
    return { text: new Uint8Array(await crypto.subtle.digest('SHA-1', name)).toHex() }
  })
  on('command.run', { command: 'uuid' }, () => ({ text: crypto.randomUUID() }))
}
