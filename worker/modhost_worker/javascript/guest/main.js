// The message pump. For each step the glue calls `receive`, runs the promise jobs, and `flush`es.
import { rejections, reportRejections } from "./console.js";
import { rejectionOf } from "./errors.js";
import { functionOf } from "./handles.js";
import { load, runAhead, useSources } from "./loading.js";
import { PASS } from "./next.js";
import { useRandomSource } from "./random.js";
import { furnish } from "./realm.js";
import { abort, enter, pull, start, throwMessage } from "./runs.js";
import { decode, decodeFrozen, encode, packEnvelope, useByteCounter } from "./values.js";
import { close, forget, outbox, step, waiterOf } from "./wire.js";

export { noteRejection } from "./console.js";

export function setUp(files, randomSource, byteCounter, runKernel) {
  useSources(files);
  useRandomSource(randomSource);
  useByteCounter(byteCounter);
  furnish(files, runKernel);
}

// A value that is too large to decode fails the call that it answers.
function resolve(id, value, trace) {
  const waiter = forget(id);
  try {
    waiter?.resolve(value, trace);
  } catch (error) {
    waiter.reject(error, trace);
  }
}

function feed(id, chunk) {
  const waiter = waiterOf(id);
  try {
    waiter?.chunk?.(chunk);
  } catch (error) {
    close(id);
    waiter.reject(error);
  }
  if (step.hookRun?.pulls === id) pull();
}

// What follows START, in the order of the kinds.
const RECEIVERS = [
  resolve,
  (id, error, trace) => forget(id)?.reject(rejectionOf(decode(error)), trace),
  feed,
  pull,
  (_, reason) => abort(decode(reason)),
  (id) => forget(id)?.resolve(),
  (handle, items) => answerWith(step.run, invoke(handle, items)),
  (_, program) => answerWith(step.run, load(decode(program))),
  undefined, // SCAN is for Python.
  (_, order) => answerWith(step.run, runAhead(decode(order).program)),
];

/**
 * `head` is [kind, run, spentUs, id or handle], and the texts are the step's values in order.
 * START has [0, run, spentUs, hook, mode, shape, e], the context if it has changed, and the text
 * of e's large members. `shape` is 0 if e is flat, 1 if it is nested, or else their places in that.
 * Returns whether the step only passed an event on, which needs no `flush`.
 */
export function receive(head, first, second) {
  outbox.length = step.valueBytes = step.logChars = 0;
  step.run = head[1];
  if (head[0] === 0) {
    start(head, first, second);
  } else {
    enter(head[1], head[2]);
    RECEIVERS[head[0] - 1](head[3], first, second);
  }
  return outbox[0] === PASS && outbox.length === 1 && rejections.size === 0;
}

export function flush() {
  if (rejections.size) reportRejections();
  const reply = "[" + outbox.join() + "]";
  outbox.length = 0;
  step.hookRun = undefined;
  return reply;
}

/** `work` resolves to the text of a result, or to nothing. */
function answerWith(run, work) {
  work.then(
    (text) => outbox.push(text ? `["return",${run},${text}]` : `["return",${run}]`),
    (error) => outbox.push(throwMessage(run, error)),
  );
}

async function invoke(handle, argumentsText) {
  const value = await functionOf(handle)(...decodeFrozen(argumentsText));
  return encode(packEnvelope({ value }));
}
