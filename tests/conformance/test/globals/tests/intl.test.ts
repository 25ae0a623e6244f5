import { expect, test } from 'claude-code/testing'

const AT = new Date(Date.UTC(2024, 2, 9, 14, 5, 6))

test('numbers', () => {
  const cases = [
    [1234567.8915, {}, '1,234,567.892'],
    [1.005, { maximumFractionDigits: 2 }, '1.01'],
    [1.5e-7, { maximumSignificantDigits: 1 }, '0.0000002'],
    [10n ** 21n, {}, '1,000,000,000,000,000,000,000'],
    [-1234.5, { style: 'currency', currency: 'USD' }, '-$1,234.50'],
    [1234.5, { style: 'currency', currency: 'JPY' }, '¥1,235'],
    [0.256, { style: 'percent', signDisplay: 'always' }, '+26%'],
    [1234, { notation: 'compact' }, '1.2K'],
    [999999, { notation: 'compact' }, '1M'],
    [2, { style: 'unit', unit: 'megabyte-per-second' }, '2 MB/s'],
    [1, { style: 'unit', unit: 'hour', unitDisplay: 'long' }, '1 hour'],
  ]
  for (const [n, options, text] of cases) expect(n.toLocaleString('en-US', options)).toBe(text)
  expect([1000, 2].map(Intl.NumberFormat().format)).toEqual(['1,000', '2'])
  expect(() => new Intl.NumberFormat('en', { style: 'currency' })).toThrow(TypeError)
})

test('dates', () => {
  const cases = [
    ['en-US', {}, '3/9/2024, 2:05:06 PM'],
    ['en-GB', {}, '09/03/2024, 14:05:06'],
    ['en-CA', { dateStyle: 'short' }, '2024-03-09'],
    ['sv-SE', {}, '2024-03-09 14:05:06'],
    ['en-US', { dateStyle: 'full', timeStyle: 'short' }, 'Saturday, March 9, 2024 at 2:05 PM'],
    ['en-US', { hour: '2-digit', minute: '2-digit', hour12: false }, '14:05'],
    ['en-GB', { month: 'short', day: 'numeric', timeZone: '+10:30' }, '10 Mar'],
    ['en-US', { timeStyle: 'long', timeZone: 'Etc/GMT+5' }, '9:05:06 AM GMT-5'],
  ]
  for (const [locale, options, text] of cases) {
    expect(AT.toLocaleString(locale, { timeZone: 'UTC', ...options })).toBe(text)
  }
  expect(new Intl.DateTimeFormat('en', { month: 'long', year: 'numeric' }).formatToParts(AT)).toEqual([
    { type: 'month', value: 'March' }, { type: 'literal', value: ' ' }, { type: 'year', value: '2024' },
  ])
  expect(new Date(NaN).toLocaleDateString()).toBe('Invalid Date')
  expect(() => AT.toLocaleTimeString('en', { timeZone: 'Mars/Olympus' })).toThrow('Mars/Olympus')
})

test('plurals, relative times and lists', () => {
  const ordinals = new Intl.PluralRules('en', { type: 'ordinal' })
  expect([1, 12, 22, 103].map((n) => ordinals.select(n))).toEqual(['one', 'other', 'two', 'few'])
  const relative = new Intl.RelativeTimeFormat('en', { numeric: 'auto' })
  expect([-2, -1, 3].map((n) => relative.format(n, 'day'))).toEqual(['2 days ago', 'yesterday', 'in 3 days'])
  expect(new Intl.ListFormat('en').format(['a', 'b', 'c'])).toBe('a, b, and c')
  expect(new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(['a', 'b', 'c'])).toBe('a, b or c')
})

test('text sorts as in a dictionary', () => {
  const sorted = ['_a', '1', 'a', 'A', 'b', 'e', 'é', 'Z']
  expect(sorted.toReversed().sort((a, b) => a.localeCompare(b))).toEqual(sorted)
  expect(['v10', 'v9'].sort(new Intl.Collator('en', { numeric: true }).compare)).toEqual(['v9', 'v10'])
  expect('Résumé'.localeCompare('resume', 'en', { sensitivity: 'base' })).toBe(0)
})

test('text splits into graphemes and words', () => {
  const split = (granularity, text) => [...new Intl.Segmenter('en', { granularity }).segment(text)]
  const graphemes = ['e\u0301', '👨‍👩‍👧', '🇫🇷', '🇩🇪', '👍🏽', '\r\n']
  expect(split('grapheme', graphemes.join('')).map((part) => part.segment)).toEqual(graphemes)
  const words = split('word', "It's 3.14, friend.").filter((part) => part.isWordLike)
  expect(words.map((part) => part.segment)).toEqual(["It's", '3.14', 'friend'])
})
