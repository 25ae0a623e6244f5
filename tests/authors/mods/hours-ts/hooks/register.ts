export function register(on) {
  on('tool.call', { tool: 'Deploy' }, ($, e, next) => {
    const berlin = new Date(new Date().toLocaleString('en-US', { timeZone: 'Europe/Berlin' }))
    const hour = berlin.getHours()
    return hour >= 9 && hour < 17 ? next(e) : { deny: 'The office is closed.' }
  })
}
