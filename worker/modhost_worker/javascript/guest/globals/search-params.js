// URLSearchParams.
(function (host) {
  "use strict";
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const text = (value) => `${value}`.toWellFormed();

  function decode(part) {
    const bytes = (run) => decoder.decode(Uint8Array.fromHex(run.replaceAll("%", "")));
    return part.replaceAll("+", " ").replace(/(?:%[\da-f]{2})+/gi, bytes);
  }

  function encode(part) {
    const escaped = (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`;
    return encodeURIComponent(part).replace(/[!'()~]/g, escaped).replaceAll("%20", "+");
  }

  function parse(query) {
    return query.replace(/^\?/, "").split("&").filter(Boolean).map((pair) => {
      const [name, ...value] = pair.split("=");
      return [decode(name), decode(value.join("="))];
    });
  }

  function pairsOf(init) {
    if (Object(init) !== init) return parse(text(init));
    return Array.from(init[Symbol.iterator] ? init : Object.entries(init), (pair) => {
      const parts = Object(pair) === pair ? [...pair] : [];
      if (parts.length !== 2) throw new TypeError("Each query pair must be [name, value]");
      return parts.map(text);
    });
  }

  function selector(name, value) {
    const [wanted, only] = [text(name), value === undefined ? undefined : text(value)];
    return (pair) => pair[0] === wanted && (only === undefined || pair[1] === only);
  }

  class URLSearchParams {
    #pairs;

    constructor(init = "") {
      this.#pairs = pairsOf(init);
    }

    get size() { return this.#pairs.length; }
    get [Symbol.toStringTag]() { return "URLSearchParams"; }

    get(name) { return this.#pairs.find(selector(name))?.[1] ?? null; }
    getAll(name) { return this.#pairs.filter(selector(name)).map((pair) => pair[1]); }
    has(name, value) { return this.#pairs.some(selector(name, value)); }
    append(name, value) { this.#pairs.push([text(name), text(value)]); }
    sort() { this.#pairs.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0)); }

    delete(name, value) {
      const selected = selector(name, value);
      this.#pairs = this.#pairs.filter((pair) => !selected(pair));
    }

    set(name, value) {
      const selected = selector(name);
      const first = this.#pairs.findIndex(selected);
      this.#pairs = this.#pairs.filter((pair) => !selected(pair));
      this.#pairs.splice(first < 0 ? this.#pairs.length : first, 0, [text(name), text(value)]);
    }

    *entries() {
      for (let i = 0; i < this.#pairs.length; i++) yield [...this.#pairs[i]];
    }

    keys() { return this.entries().map((pair) => pair[0]); }
    values() { return this.entries().map((pair) => pair[1]); }
    [Symbol.iterator]() { return this.entries(); }

    forEach(callback, self) {
      for (const [name, value] of this) callback.call(self, value, name, this);
    }

    toString() {
      return this.#pairs.map((pair) => pair.map(encode).join("=")).join("&");
    }

    // For url.js, which takes this away again: lets a URL replace the pairs of its own view.
    static reparse(params, query) {
      params.#pairs = parse(query);
    }
  }

  host.extend(globalThis, { URLSearchParams });
})
