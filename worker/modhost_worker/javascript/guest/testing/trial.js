// One test while it runs: its stubs, and its requests to the host.
import { closeTable, on, openTable } from "../hooks.js";
import { Answer, openPromise } from "../stream.js";
import { encode } from "../values.js";
import { expect, outbox, quote } from "../wire.js";

/** Tests run one at a time. */
export const current = { trial: undefined };

/** Ask the host for something that no hook hears. */
export function request(run, name, value, { answer, feed } = openPromise()) {
  try {
    const text = encode([value]);
    feed.id = expect(new Answer(feed));
    outbox.push(`["call",${run},${feed.id},${quote(`kit ${name}`)},${text}]`);
  } catch (error) {
    feed.reject(error);
  }
  return answer;
}

export class Trial {
  #run;
  #hasBegun = false;
  #isOver = false;

  constructor(run) {
    this.#run = run;
    current.trial = this;
    openTable();
  }

  on = (pattern, ...rest) => {
    if (this.#hasBegun || this.#isOver) {
      const when = this.#hasBegun ? "first called $" : "ended";
      throw new Error(`on("${pattern}") after the test ${when}; register every stub before that`);
    }
    return on(pattern, ...rest);
  };

  /** Requests belong to the test's own run, even when a stub's step resumed the test. */
  request(name, value, opening) {
    // What an ended test left running must not reach the next test's mods.
    return this.#isOver ? new Promise(() => {}) : request(this.#run, name, value, opening);
  }

  /** The first call on `$` fixes the stubs, and the host then loads the mods. */
  begin() {
    if (this.#hasBegun || this.#isOver) return;
    this.#hasBegun = true;
    closeTable();
    this.request("load", null);
  }

  raise(event, e, opening) {
    this.begin();
    return this.request(`raise ${event}`, e, opening);
  }

  /** Resolves once nothing is left to run. */
  settle() {
    return this.request("settle", null);
  }

  /** A number that changes when drawings go stale. The mods finish what they are doing first. */
  epoch() {
    this.begin();
    return this.request("epoch", null);
  }

  /** `epoch` and then a `ui.render`, in one trip to the host. */
  redraw(e) {
    this.begin();
    return this.request("redraw", e);
  }

  end() {
    this.#isOver = true;
  }
}
