// Starts hooks, and answers for them when they return, yield, throw or are aborted.
import { NO_API, api } from "./api.js";
import { assemble } from "./deferred.js";
import { abortError, describe, excused } from "./errors.js";
import { keepDrawing } from "./handles.js";
import { hooks } from "./hooks.js";
import { Run, rejectedCalls } from "./next.js";
import { monotonic } from "./realm.js";
import { tracebackOf } from "./stacks.js";
import { exportTable } from "./tables.js";
import { admit, decodeFrozen, encode, freezeTree, isSame, packEnvelope, serialize } from "./values.js";
import { mod, outbox, quote, step } from "./wire.js";

const { freeze } = Object;
const { stringify } = JSON;
const RUN_IF_MATCHED = 1;
const HANDLE = 2;
const waiting = new Map(); // The hook runs that outlived their first step.
let lastContext;

export const hasWaitingRuns = () => waiting.size > 0;

/** Note that the step serves this run. */
export function enter(id, spentUs) {
  const run = (step.hookRun = waiting.get(id));
  if (run?.enteredMs === undefined) return;
  run.spentUs = spentUs;
  run.enteredMs = monotonic();
}

function readContext(text) {
  const { event, origin, budgetMs, op, stream, error, called } = decodeFrozen(text);
  const creates = event === "engine.create";
  const draws = event === "ui.render";
  const runsTool = event === "tool.call" || event === "tool.run";
  const isPlain = !creates && !stream && error === undefined;
  return { event, origin, budgetMs, op, stream, error, called, creates, draws, runsTool, isPlain };
}

const freezeNested = (e, places, texts) => (texts ? assemble(e, places, texts) : freezeTree(e));

export function start(head, contextText, texts) {
  const hook = hooks[head[3]];
  const mode = head[4];
  const e = head[5] ? freezeNested(head[6], head[5], texts) : freeze(head[6]);
  if (contextText !== undefined) lastContext = readContext(contextText);
  const run = (step.hookRun = new Run(head[1], hook, lastContext, e));
  try {
    if (mode === RUN_IF_MATCHED && !hook.matches(e)) {
      outbox.push(`["miss",${run.id}]`);
      return;
    }
    const body = mode === HANDLE ? hook.handler : hook.body;
    const next = hook.onlyTails && mode !== HANDLE ? run : run.next(head[2]);
    const outcome = body(run.context.creates ? NO_API : api, e, next);
    if (run.isAnswered) return;
    waiting.set(run.id, run);
    follow(run, outcome);
  } catch (error) {
    fail(run, error);
  }
}

function follow(run, outcome) {
  if (typeof outcome?.then !== "function") return finish(run, outcome);
  Promise.resolve(outcome).then(
    (result) => finish(run, result),
    (error) => fail(run, error),
  );
}

function finish(run, result) {
  try {
    if (run.isAnswered) answer(run);
    else if (typeof result?.[Symbol.asyncIterator] === "function") startYielding(run, result);
    else answer(run, returnMessage(run, result));
  } catch (error) {
    fail(run, error);
  }
}

function returnMessage(run, result) {
  if (result === undefined) return `["return",${run.id}]`;
  const { context, latest } = run;
  if (result === latest?.result && context.isPlain && !context.op && isUntouched(latest)) {
    return `["relay",${run.id}]`;
  }
  let text;
  try {
    text = resultText(context, result);
  } catch (error) {
    // The reference host treats this failure apart, and ours knows it by this name.
    if (error?.cause?.what === "is a function") error.name = "DataCloneError";
    throw error;
  }
  // The host's text may differ from ours in what JavaScript cannot see, such as 1.0 for 1.
  const isUnedited =
    result === latest?.result &&
    (text === latest.text || text === resultText(context, latest.read(latest.text)));
  return isUnedited ? `["relay",${run.id}]` : `["return",${run.id},${admit(text)}]`;
}

/** The engine's own encoder is many times quicker than `serialize`, which checks each part. */
function isUntouched({ result, text, copy }) {
  try {
    return copy === undefined ? stringify(result) === text : isSame(result, copy);
  } catch {
    return false;
  }
}

function resultText({ creates, op, runsTool }, result) {
  if (creates) return serialize(exportTable(result));
  if (op) return serialize(packEnvelope(result));
  const lacksOutput = runsTool && result?.result === undefined;
  return serialize(lacksOutput ? withoutOutput(result) : result);
}

/** `{result: undefined}` is a tool's answer, which dropping the field would spoil. */
function withoutOutput(result) {
  const isAnswer = Object.hasOwn(result ?? {}, "result") && result.deny === undefined;
  return isAnswer ? { ...result, result: null } : result;
}

function fail(run, error) {
  const call = rejectedCalls.get(error);
  answer(run, throwMessage(run.id, error, call?.runId === run.id ? call.id : 0));
}

export function throwMessage(runId, error, nextId = 0) {
  const { name, message, where } = describe(error);
  const traceback = quote(nextId ? "" : tracebackOf(error));
  return `["throw",${runId},${quote(name)},${quote(message)},${quote(where)},${nextId},${traceback}]`;
}

function answer(run, message) {
  waiting.delete(run.id);
  if (step.hookRun === run) step.hookRun = undefined;
  if (run.isAnswered) return;
  run.isAnswered = true;
  if (run.context.draws) keepDrawing(hooks.indexOf(run.hook), run.e);
  run.end();
  outbox.push(message);
}

function startYielding(run, iterable) {
  if (!run.context.stream) {
    throw new TypeError(`${mod.name}: ${run.context.event} does not stream; use a plain function`);
  }
  run.iterator = iterable[Symbol.asyncIterator]();
  advance(run);
}

async function advance(run) {
  try {
    const { done, value } = await run.iterator.next();
    if (done) return answer(run, returnMessage(run, value));
    if (run.isOver) return await stopYielding(run);
    const loops = run.hook.loops && run.context.error === undefined; // The plan is not its handler's.
    run.pulls = loops && run.callIds?.length === 1 ? run.callIds[0] : 0;
    outbox.push(`["yield",${run.id},${encode(value)}${run.pulls ? `,${run.pulls}` : ""}]`);
    run.isPaused = true;
  } catch (error) {
    fail(run, error);
    stopYielding(run);
  }
}

/** Let the generator's `finally` blocks run. */
async function stopYielding(run) {
  try {
    await run.iterator.return?.();
    answer(run, `["return",${run.id}]`);
  } catch (error) {
    fail(run, error);
  }
}

export function pull() {
  const run = step.hookRun;
  if (!run?.isPaused) return;
  run.isPaused = false;
  advance(run);
}

export function abort(reason) {
  const run = step.hookRun;
  if (run === undefined) return;
  waiting.delete(run.id); // It may never settle.
  run.abortReason = abortError(reason?.message ?? reason ?? "the hook was aborted");
  excused.add(run.abortReason);
  run.end(run.abortReason);
  run.controller?.abort(run.abortReason);
  if (run.isPaused) stopYielding(run);
}
