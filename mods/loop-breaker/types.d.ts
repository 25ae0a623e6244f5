declare module 'claude-code' {
  interface PluginState {
    'loop-breaker': {
      /** The latest call, and how many times in a row it was made. */
      streak: { call: string; length: number }
      /** How many calls were stopped, by tool. */
      stopped: { tool: string; count: number }[]
    }
  }
}
