// AbortController and AbortSignal. Every hook run may make one, so they allocate only when used.
(function (host) {
  "use strict";
  const KEY = Symbol();
  let abort;

  // As in a browser, one listener's error reaches neither the others nor the caller of abort().
  function notify(listener, signal, event) {
    try {
      if (typeof listener === "function") listener.call(signal, event);
      else listener.handleEvent(event);
    } catch (error) {
      globalThis.console?.error("An abort listener threw:", error);
    }
  }

  class AbortSignal {
    #aborted = false;
    #reason;
    #onabort = null;
    #listeners;
    #followers;

    constructor(key) {
      if (key !== KEY) throw new TypeError("Illegal constructor: use an AbortController");
    }

    static {
      abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
        // Every signal that follows this one is marked before any listener runs.
        const reached = new Set([signal]);
        for (const each of reached) {
          if (each.#aborted) {
            reached.delete(each);
            continue;
          }
          each.#aborted = true;
          each.#reason = reason;
          each.#followers?.forEach((follower) => reached.add(follower));
          each.#followers = undefined;
        }
        for (const each of reached) each.#fire();
      };
    }

    static abort(reason) {
      const signal = new AbortSignal(KEY);
      abort(signal, reason);
      return signal;
    }

    static timeout(ms) {
      if (!(ms >= 0 && ms < Infinity)) throw new TypeError("The timeout must be 0 ms or more");
      const signal = new AbortSignal(KEY);
      const message = "The operation was aborted due to timeout";
      setTimeout(() => abort(signal, new DOMException(message, "TimeoutError")), ms);
      return signal;
    }

    static any(signals) {
      const sources = [...signals];
      const aborted = sources.find((source) => source.#aborted);
      if (aborted) return AbortSignal.abort(aborted.#reason);
      const signal = new AbortSignal(KEY);
      for (const source of sources) (source.#followers ??= []).push(signal);
      return signal;
    }

    get aborted() { return this.#aborted; }
    get reason() { return this.#reason; }
    get onabort() { return this.#onabort; }
    set onabort(listener) { this.#onabort = typeof listener === "function" ? listener : null; }
    get [Symbol.toStringTag]() { return "AbortSignal"; }

    throwIfAborted() {
      if (this.#aborted) throw this.#reason;
    }

    addEventListener(type, listener, options) {
      if (type !== "abort" || !listener || this.#aborted || options?.signal?.aborted) return;
      (this.#listeners ??= new Set()).add(listener);
      options?.signal?.addEventListener("abort", () => this.removeEventListener(type, listener));
    }

    removeEventListener(type, listener) {
      if (type === "abort") this.#listeners?.delete(listener);
    }

    #fire() {
      const event = { type: "abort", target: this, currentTarget: this };
      if (this.#onabort) notify(this.#onabort, this, event);
      for (const listener of this.#listeners ?? []) notify(listener, this, event);
      this.#listeners = undefined;
    }
  }

  class AbortController {
    #signal;

    get signal() { return (this.#signal ??= new AbortSignal(KEY)); }
    get [Symbol.toStringTag]() { return "AbortController"; }

    abort(reason) {
      abort(this.signal, reason);
    }
  }

  host.extend(globalThis, { AbortController, AbortSignal });
})
