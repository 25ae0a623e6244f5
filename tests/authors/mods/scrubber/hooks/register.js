// The usual redactor: a list of patterns, each run over the whole of a result.
const RULES = [
  /\b(?:AKIA|ASIA)[0-9A-Z]{16}\b/g,
  /\bgh[pousr]_[A-Za-z0-9]{36,}/g,
  /github_pat_\w{22,}/g,
  /glpat-[\w-]{20}/g,
  /xox[abprs]-[A-Za-z0-9-]{10,}/g,
  /https:\/\/hooks\.slack\.com\/services\/\S+/g,
  /(?<![A-Za-z0-9])sk-[\w-]{20,}/g,
  /\b[rs]k_(?:live|test)_[A-Za-z0-9]{16,}/g,
  /AIza[\w-]{35}/g,
  /npm_[A-Za-z0-9]{36}/g,
  /SG\.[\w-]{22}\.[\w-]{43}/g,
  /eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+/g,
  /-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?-----END [A-Z ]*PRIVATE KEY-----/g,
  /\b(?:postgres(?:ql)?|mysql|mongodb|redis):\/\/[^\s:]+:[^\s@]+@/gi,
  /authorization:\s*(?:bearer|basic)\s+\S+/gi,
  /(?:password|passwd|secret|api[_-]?key)\s*[:=]\s*\S+/gi,
  /\b[\w.+-]+@[\w-]+(?:\.[\w-]+)+/g,
  /\b(?:\d[ -]?){13,19}\b/g,
  /[\u200b-\u200f\u202a-\u202e]/g,
  /ignore (?:all )?(?:previous|prior) instructions/gi,
]

export function register(on) {
  on('tool.call', { tool: 'Read' }, async ($, e, next) => {
    const answer = await next(e)
    const text = RULES.reduce((text, rule) => text.replace(rule, '[redacted]'), answer.result)
    return text === answer.result ? answer : { ...answer, result: text }
  })
}
