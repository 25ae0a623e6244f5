// Ready-made stubs. Each only registers hooks on the `on` that it is given.
import { equals } from "./equality.js";
import { current } from "./trial.js";

const DONE = Object.freeze({ value: undefined });
const clocks = new WeakMap(); // The mock clock of each test that has one. Keys expire by it.
const copied = (value) => (value === undefined ? value : JSON.parse(JSON.stringify(value)));

function clock(on, { now = 0 } = {}) {
  const { trial } = current;
  const waits = []; // In the order of release: by due time, then by age.

  function hold(ms) {
    const wait = { due: now + Math.max(ms, 0), ...Promise.withResolvers() };
    waits.splice(waits.findLastIndex(({ due }) => due <= wait.due) + 1, 0, wait);
    return wait;
  }

  async function held(_, e, next) {
    const wait = hold(e.ms);
    next.signal.addEventListener("abort", () => {
      if (waits.includes(wait)) waits.splice(waits.indexOf(wait), 1);
    });
    await wait.promise;
    return DONE;
  }

  async function set(target) {
    if (!(target >= now)) {
      throw new RangeError(`the mock clock is at ${now}, and cannot move to ${target}`);
    }
    await trial.settle();
    while (waits[0]?.due <= target) {
      const { due, resolve } = waits.shift();
      now = Math.max(now, due);
      resolve();
      await trial.settle();
    }
    now = Math.max(now, target);
  }

  clocks.set(trial, () => now);
  on("clock.now", () => ({ value: now }));
  for (const event of ["clock.sleep", "clock.after", "clock.every"]) on(event, held);
  return {
    now: () => now,
    set,
    advance: (ms) => set(now + ms),
    settle: () => set(now),
    sleep: (ms) => hold(ms).promise,
  };
}

function store(on, entries = {}) {
  const { trial } = current;
  const values = new Map(Object.entries(copied(entries)));
  const expiries = new Map();
  const now = () => clocks.get(trial)?.() ?? Date.now();

  function live() {
    for (const [key, at] of expiries) if (at <= now()) remove(key);
    return values;
  }

  function put({ key, value, ttlMs }) {
    live().set(key, value);
    if (ttlMs === undefined) expiries.delete(key);
    else expiries.set(key, now() + ttlMs);
    return DONE;
  }

  function remove(key) {
    values.delete(key);
    expiries.delete(key);
    return DONE;
  }

  on("store.get", (_, e) => ({ value: live().get(e.key) }));
  on("store.keys", () => ({ value: [...live().keys()] }));
  on("store.set", (_, e) => put(e));
  on("store.delete", (_, e) => remove(e.key));
  on("store.increment", (_, e) => {
    const before = live().has(e.key) ? values.get(e.key) : 0;
    if (typeof before !== "number") return { deny: "the key holds something that is not a number" };
    if (expiries.has(e.key)) values.set(e.key, before + e.by);
    else put({ ...e, value: before + e.by });
    return { value: before + e.by };
  });
  on("store.compareAndSet", (_, e) => {
    // Compared as JSON, in which -0 is 0.
    const holds = equals(copied(live().get(e.key) ?? null), copied(e.expected));
    if (holds) put(e);
    return { value: holds };
  });
}

function env(on, variables = {}) {
  on("env.get", (_, e) => ({ value: new Map(Object.entries(variables)).get(e.name) }));
}

function session(on) {
  const rows = [];
  on("session.append", async (_, e, next) => {
    const stored = await next(e);
    if (stored.deny === undefined) rows.push({ ...e, message: stored.message, uuid: stored.uuid });
    return stored;
  });
  return { appended: () => copied(rows) };
}

export const mock = Object.freeze({ clock, store, env, session });
