// A hook run, and the `next` through which the hook sees it.
import { abortError, excused } from "./errors.js";
import { elapsed, monotonic } from "./realm.js";
import { openPromise, openStream } from "./stream.js";
import { importTable } from "./tables.js";
import { copyOfFew, decode, encode, freezeTree, unpackEnvelope } from "./values.js";
import { expect, forget, mod, outbox, quote, step } from "./wire.js";

const { freeze } = Object;
const MEMBERS = ["event", "origin", "is", "signal", "budget", "trace", "to"];
const LONG_CHARS = 512;
const TARGET = freeze(function next() {}.bind());

/** The message for a run that only passes its event on, which the glue knows by sight. */
export const PASS = { toString: () => `["tail",${step.run}]` };

/** From the rejection of a `next` call to that call. */
export const rejectedCalls = new WeakMap();

export function selects(pattern, event) {
  if (pattern.startsWith("!")) return !selects(pattern.slice(1), event);
  if (pattern === "*") return true;
  return pattern.endsWith(".*") ? event.startsWith(pattern.slice(0, -1)) : pattern === event;
}

/**
 * A run is the proxy handler of its own `next`, so that a member costs nothing until it is read.
 * These are set only when needed: `isOver` (`next` is refused), `isAnswered`, `latest`, `callIds`,
 * `controller`, `abortReason`, and for a generator `iterator`, `isPaused` and `pulls`.
 */
export class Run {
  constructor(id, hook, context, e) {
    this.id = id;
    this.hook = hook;
    this.context = context;
    this.e = e;
  }

  /** Only a whole `next` can tell the budget. A hook that makes only tail calls gets the run. */
  next(spentUs) {
    this.spentUs = spentUs;
    this.enteredMs = monotonic();
    return new Proxy(TARGET, this);
  }

  apply(_target, _this, items) {
    return this.call(items[0]);
  }

  has(target, name) {
    return MEMBERS.includes(name) || this.get(target, name) !== undefined;
  }

  get(target, name) {
    switch (name) {
      case "tail": // If the hook itself makes none, it wraps the caller and needs the result.
        return (e) => (this.hook.someTails ? this.tail(e) : this.call(e));
      case "event":
      case "origin":
      case "error":
      case "called":
        return this.context[name];
      case "is":
        return (pattern) => selects(String(pattern), this.context.event);
      case "to":
        return (e, tier) => this.call(e, String(tier));
      case "signal":
        return this.signal();
      case "budget":
        return this.budget();
      case "trace":
        return this.trace();
      default:
        return target[name];
    }
  }

  signal() {
    this.controller ??= new AbortController();
    if (this.abortReason) this.controller.abort(this.abortReason);
    return this.controller.signal;
  }

  budget() {
    const ms = this.context.budgetMs;
    const left = () => ms - this.spentUs / 1000 - (elapsed() - this.enteredMs);
    return freeze({
      ms,
      get remainingMs() {
        return ms ? Math.max(0, left()) : Infinity;
      },
    });
  }

  trace() {
    const call = this.latest;
    if (!call?.trace) return freeze([]);
    if (typeof call.trace === "string") {
      call.trace = decode(call.trace);
      if (this.context.op) for (const entry of call.trace) unpackEnvelope(entry.returned);
      freezeTree(call.trace);
    }
    return call.trace;
  }

  /** `return next(e)`: leave the rest to the host, unless something here still needs the run. */
  tail(e) {
    const isPlain = this.context.isPlain && step.hookRun === this;
    if (!isPlain || this.latest || this.controller || this.isOver || e === undefined) {
      return this.call(e);
    }
    if (e === this.e) {
      outbox.push(PASS);
    } else {
      try {
        outbox.push(`["tail",${this.id},${encode(e)}]`);
      } catch (error) {
        return Promise.reject(error);
      }
    }
    this.isOver = this.isAnswered = true;
    return undefined;
  }

  call(e, tier) {
    const streams = this.context.stream && (this.hook.generator || this.iterator);
    const { answer, feed } = streams ? openStream() : openPromise();
    try {
      if (this.isOver) throw new Error(`${mod.name}: next() was called after its hook had ended`);
      if (e === undefined) throw new TypeError(`${mod.name}: next() needs the event: next(e)`);
      const rewritten = e === this.e ? "" : `,${encode(e)}`;
      this.latest = new NextCall(this, feed);
      const to = tier === undefined ? "null" : quote(tier);
      outbox.push(`["next",${this.id},${feed.id},${to}${rewritten}]`);
    } catch (error) {
      feed.reject(error);
    }
    return answer;
  }

  /** Refuse further `next` calls, and end the wait for those in flight. */
  end(reason) {
    this.isOver = true;
    if (!this.callIds) return;
    for (let index = 0; index < this.callIds.length; index++) {
      const call = forget(this.callIds[index]);
      if (!call) continue;
      reason ??= abortError(`${mod.name}: the hook ended while next() was pending`);
      excused.add(reason);
      call.feed.reject(reason);
    }
  }
}

/** One call of `next`. It keeps its result's `text` or `copy`, to tell whether the hook edited `result`. */
class NextCall {
  constructor(run, feed) {
    this.runId = run.id;
    this.context = run.context;
    this.feed = feed;
    this.id = feed.id = expect(this);
    if (run.callIds) run.callIds.push(this.id);
    else run.callIds = [this.id];
  }

  chunk(text) {
    this.feed.chunk?.(text);
  }

  resolve(text, trace) {
    this.trace = trace;
    this.text = text;
    this.result = this.read(text);
    if (text?.length > LONG_CHARS) this.copy = copyOfFew(this.result);
    this.feed.resolve(this.result);
  }

  read(text) {
    const result = decode(text);
    if (this.context.creates) return importTable(result);
    return this.context.op ? unpackEnvelope(result) : result;
  }

  reject(error, trace) {
    this.trace = trace;
    rejectedCalls.set(error, { runId: this.runId, id: this.id });
    this.feed.reject(error);
  }
}
