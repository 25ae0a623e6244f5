import { expect, test } from 'claude-code/testing'

class Pattern extends RegExp {}

test('the v flag is a SyntaxError however a pattern is built', () => {
  for (const flags of ['v', 'gv', 'vi', { toString: () => 'v' }]) {
    expect(() => new RegExp('\\p{L}', flags)).toThrow(SyntaxError)
    expect(() => RegExp('\\p{L}', flags)).toThrow('invalid regular expression flags')
    expect(() => new RegExp(/a/, flags)).toThrow(SyntaxError)
    expect(() => new Pattern('a', flags)).toThrow(SyntaxError)
    expect(() => /a/.compile('a', flags)).toThrow(SyntaxError)
  }
})

test('a literal with the v flag matches, and can be copied', () => {
  const letter = /\p{L}/gv
  expect(new RegExp(letter).test('é')).toBe(true)
  expect(new RegExp(letter.source, letter.flags).test('é')).toBe(true)
  expect([...'é1ß'.matchAll(letter)].join()).toBe('é,ß')
})

test('the other flags, instanceof and subclasses work', () => {
  expect(new RegExp('a', 'dgimsuy').flags).toBe('dgimsuy')
  expect(RegExp('\\p{L}', 'u').test('é')).toBe(true)
  expect(/x/.constructor).toBe(RegExp)
  expect(new Pattern('b') instanceof RegExp).toBe(true)
  expect('abc'.split(new Pattern('b'))).toEqual(['a', 'c'])
})
