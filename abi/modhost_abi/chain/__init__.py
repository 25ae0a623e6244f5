"""The chain of hooks, as a state machine without I/O.

A dispatch walks down a list of *stops*, one per mod. A stop whose matchers hold becomes a *link*,
which starts a *run* for each of that mod's hooks. Each `next` is a *call*, and waits for the
links below it:

     Above ─► Link ─► HookRun ─► NextCall ─► HookRun ─► NextCall ─► Link ─► … ─► Dispatch.bottom
              └────────────────── one mod ───────────────────┘

Events travel down by `Dispatch.descend`, and outcomes and chunks travel up by `Above.deliver`
and `Above.chunk`. Giving up and back-pressure travel down by `Below.abort` and `Below.pull`.

The worker runs this over its sandboxes. The supervisor runs it over native mods, with each
unbroken stretch of sandboxed mods as one stop.
"""
