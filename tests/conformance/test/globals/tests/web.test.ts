import { expect, test } from 'claude-code/testing'

const bytes = (...values) => Uint8Array.from(values)

test('a hook has the web globals, and randomness of its own', async ($) => {
  const run = async (command, args = '') => (await $.command.run({ command, args })).text
  expect(await run('fingerprint', 'https://ABC/')).toBe('a9993e364706816aba3e25717850c26c9cd0d89d')
  expect(await run('uuid')).toMatch(/^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/)
  expect(await run('uuid')).not.toBe(crypto.randomUUID())
})

test('an abort reaches each listener once, and signals that follow it', () => {
  const controller = new AbortController()
  const follower = AbortSignal.any([new AbortController().signal, controller.signal])
  const heard = []
  const removed = () => heard.push('removed')
  controller.signal.onabort = () => heard.push(follower.aborted)
  controller.signal.addEventListener('abort', removed)
  controller.signal.removeEventListener('abort', removed)
  follower.addEventListener('abort', (event) => heard.push(event.target.reason))
  controller.abort('enough')
  controller.abort('again')
  expect(heard).toEqual([true, 'enough'])
  expect(AbortSignal.abort().reason.name).toBe('AbortError')
  expect(() => AbortSignal.abort(new RangeError()).throwIfAborted()).toThrow(RangeError)
})

test('a timeout signal aborts later', async () => {
  const signal = AbortSignal.timeout(1)
  expect(signal.aborted).toBe(false)
  await new Promise((resolve) => signal.addEventListener('abort', resolve))
  expect(signal.reason.name).toBe('TimeoutError')
})

test('text is encoded as UTF-8, a lone surrogate as the replacement', () => {
  expect(new TextEncoder().encode('aé😀\ud800').toHex()).toBe('61c3a9f09f9880efbfbd')
  expect(new TextEncoder().encodeInto('aé😀', new Uint8Array(6))).toEqual({ read: 2, written: 3 })
})

test('a decoder streams, drops a byte-order mark and mends bad bytes', () => {
  const decoder = new TextDecoder()
  expect(decoder.decode(bytes(0xef, 0xbb, 0xbf, 0x61, 0xf0, 0x9f), { stream: true })).toBe('a')
  expect(decoder.decode(bytes(0x98, 0x80, 0xff, 0xe2, 0x82))).toBe('😀\ufffd\ufffd')
  expect(() => new TextDecoder('utf-8', { fatal: true }).decode(bytes(0xff))).toThrow(TypeError)
  expect(new TextDecoder('utf-16le').decode(bytes(0xff, 0xfe, 0xe9, 0))).toBe('é')
  expect(new TextDecoder('latin1').decode(bytes(0xe9))).toBe('é')
  expect(() => new TextDecoder('klingon')).toThrow(RangeError)
})

test('a host is read as a browser reads it', () => {
  const hosts = {
    'https://good.example\\@evil.example/': 'good.example',
    'https://good.example@evil.example/': 'evil.example',
    'http://0x7f.1/': '127.0.0.1',
    'http://2130706433/': '127.0.0.1',
    'http://[0:0::FFFF:1.2.3.4]/': '[::ffff:102:304]',
    'http://Bücher。ex%41mple/': 'xn--bcher-kva.example',
  }
  for (const [url, hostname] of Object.entries(hosts)) expect(new URL(url).hostname).toBe(hostname)
  for (const url of ['/a', 'http://', 'http://a b', 'http://a:65536', 'http://256.0.0.1']) {
    expect(() => new URL(url), url).toThrow(TypeError)
  }
})

test('a URL resolves against a base and stays in step with its parameters', () => {
  const url = new URL('../c d?x=1#top', 'https://example.com:443/a/b/')
  const { searchParams } = url
  searchParams.append('q', 'é &')
  expect(url.href).toBe('https://example.com/a/c%20d?x=1&q=%C3%A9+%26#top')
  url.search = 'b=1&a=%zz+&b=2'
  expect([...searchParams]).toEqual([['b', '1'], ['a', '%zz '], ['b', '2']])
  searchParams.set('b', '3')
  searchParams.sort()
  expect(url.search).toBe('?a=%25zz+&b=3')
})

test('a structured clone keeps types and cycles, and shares nothing', () => {
  const original = { map: new Map(), at: new Date(5), data: bytes(1), error: new RangeError('far') }
  original.map.set('self', original)
  const copy = structuredClone(Object.freeze(original))
  original.data[0] = 2
  expect(copy.map.get('self')).toBe(copy)
  expect([copy.at.getTime(), copy.data[0], Object.isFrozen(copy)]).toEqual([5, 1, false])
  expect(copy.error).toBeInstanceOf(RangeError)
  expect(Object.keys(structuredClone(JSON.parse('{"__proto__": 1}')))).toEqual(['__proto__'])
  expect(() => structuredClone({ run() {} })).toThrow('could not be cloned')
  expect(() => structuredClone(new WeakMap())).toThrow('could not be cloned')
})

test('digests match the published vectors', async () => {
  const starts = { 'SHA-256': 'ba7816bf8f01cfea', 'SHA-384': 'cb00753f45a35e8b', 'SHA-512': 'ddaf35a193617aba' }
  for (const [name, start] of Object.entries(starts)) {
    const digest = new Uint8Array(await crypto.subtle.digest({ name }, bytes(97, 98, 99)))
    expect(digest.toHex()).toStartWith(start)
    expect(digest).toHaveLength(name.slice(4) / 8)
  }
  await expect(crypto.subtle.digest('MD5', bytes())).rejects.toThrow()
})

test('random values fill just the view they are given', () => {
  const words = new Uint32Array(10)
  crypto.getRandomValues(words.subarray(1, 9))
  expect([words[0], words[9]]).toEqual([0, 0])
  expect(new Set(words).size).toBeGreaterThan(5)
  expect(() => crypto.getRandomValues(new Float64Array(1))).toThrow()
})
