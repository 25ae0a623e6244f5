// Ready-made stubs. Each only registers hooks on the `on` that it is given.
import { current } from "./trial.js";

const DONE = Object.freeze({ value: undefined });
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
  const values = new Map(Object.entries(copied(entries)));
  on("store.get", (_, e) => ({ value: values.get(e.key) }));
  on("store.keys", () => ({ value: [...values.keys()] }));
  on("store.set", (_, e) => {
    values.set(e.key, e.value);
    return DONE;
  });
  on("store.delete", (_, e) => {
    values.delete(e.key);
    return DONE;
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
