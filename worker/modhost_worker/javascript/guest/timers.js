// `setTimeout` and `setInterval`. The host keeps the time, and no hook hears of them.
import { log } from "./console.js";
import { summarize } from "./errors.js";
import { close, expect, outbox, step } from "./wire.js";

const MAX_DELAY_MS = 2 ** 31 - 1;
const waits = new Map(); // From a timer's number to the id of its current wait.
let lastTimer = 0;

export const reportCallback = (error) => log("error", `a timer threw ${summarize(error)}`);

function start(callback, delay, items, repeats) {
  if (typeof callback !== "function") throw new TypeError("a timer's callback must be a function");
  const ms = Math.min(Math.max(Number(delay) || 0, repeats ? 1 : 0), MAX_DELAY_MS);
  const timer = ++lastTimer;
  const waiter = {
    resolve() {
      if (repeats) wait();
      else waits.delete(timer);
      try {
        callback(...items);
      } catch (error) {
        reportCallback(error);
      }
    },
    reject(error) {
      waits.delete(timer);
      log("warning", `a timer was dropped: ${error.message}`);
    },
  };
  function wait() {
    const id = expect(waiter);
    waits.set(timer, id);
    outbox.push(`["timer",${step.run},${id},${ms}]`);
  }
  wait();
  return timer;
}

function clear(timer) {
  close(waits.get(timer));
  waits.delete(timer);
}

export const timers = {
  setTimeout: (callback, delay, ...items) => start(callback, delay, items, false),
  setInterval: (callback, delay, ...items) => start(callback, delay, items, true),
  clearTimeout: clear,
  clearInterval: clear,
};
