// The step in hand, the messages that answer it, and what the guest is waiting for.

/** Filled in by LOAD. `lines` and `maps` say where compiled code came from; see stacks.js. */
export const mod = { name: "", root: "", files: new Set(), lines: {}, maps: {}, messageBytes: 8 << 20 };

/** `hookRun` is the hook run that the step serves, if that has not settled. */
export const step = { run: 0, hookRun: undefined, valueBytes: 0, logChars: 0 };

/** JSON texts, or objects that turn into one when the step ends. */
export const outbox = [];

const waiters = new Map();
let lastId = 0;

const { stringify } = JSON;
export const quote = (text) => stringify(text.toWellFormed());

/** Give an id to a waiter: {resolve(text, trace), reject(error, trace), chunk?(text)}. */
export function expect(waiter) {
  waiters.set(++lastId, waiter);
  return lastId;
}

export const waiterOf = (id) => waiters.get(id);

/** Stop waiting, and return the waiter if there was one. */
export function forget(id) {
  const waiter = waiters.get(id);
  waiters.delete(id);
  return waiter;
}

/** Stop waiting, and tell the host. */
export function close(id) {
  if (waiters.delete(id)) outbox.push(`["close",${id}]`);
}
