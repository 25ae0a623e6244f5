// Intl, in English. The files after this one each add a class. As the standard prescribes, a
// locale that is not served falls back to the default, en-US, and resolvedOptions() says so.
(function (host) {
  "use strict";
  const HIDDEN = { writable: true, configurable: true };
  const LOCALES = ["en", "en-US", "en-GB", "en-CA"];

  function canonical(tag) {
    if (!/^[a-z]{2,3}(?:-[a-z\d]{1,8})*$/i.test(tag)) {
      throw new RangeError(`Incorrect locale information provided: ${tag}`);
    }
    const [language, extensions = ""] = `${tag}`.toLowerCase().split(/(?=-.-)(.*)/);
    return language
      .replace(/-[a-z]{2}\b/, (region) => region.toUpperCase())
      .replace(/-([a-z])([a-z]{3})\b/, (_, first, rest) => `-${first.toUpperCase()}${rest}`)
      + extensions;
  }

  // "default" is not a locale, but it is widely written to mean none.
  const getCanonicalLocales = (locales = []) =>
    [...new Set([locales].flat().map((tag) => (tag === "default" ? "en-US" : canonical(tag))))];

  // What the other intl files share. The last of them takes it away.
  const shared = {
    locale(locales, others = []) {
      for (const tag of getCanonicalLocales(locales)) {
        const candidates = [tag.split("-", 2).join("-"), tag.split("-")[0]];
        const found = candidates.find((each) => LOCALES.includes(each) || others.includes(each));
        if (found) return found;
      }
      return "en-US";
    },

    // The option `name`, which must be one of `allowed`.
    choice(options, name, allowed, fallback) {
      const value = options[name];
      if (value === undefined) return fallback;
      if (allowed.includes(value)) return value;
      throw new RangeError(`The option ${name} must be one of ${allowed.join(", ")}, not ${value}`);
    },

    // The option `name`, a whole number within bounds.
    count(options, name, least, most) {
      if (options[name] === undefined) return undefined;
      if (options[name] >= least && options[name] <= most) return Math.floor(options[name]);
      throw new RangeError(`${name} value is out of range.`);
    },

    joined: (parts) => parts.map((part) => part.value).join(""),
    defined: (object) => Object.fromEntries(Object.entries(object).filter(([, v]) => v !== undefined)),

    // These classes may be called without `new`, as in Intl.DateTimeFormat().resolvedOptions().
    install(Class) {
      Class.supportedLocalesOf = (locales) =>
        getCanonicalLocales(locales).filter((tag) => /^en\b/.test(tag));
      const value = new Proxy(Class, { apply: (_, self, args) => new Class(...args) });
      Object.defineProperty(Intl, Class.name, { value, ...HIDDEN });
    },
  };

  const Intl = Object.defineProperties({}, {
    [Symbol.toStringTag]: { value: "Intl" },
    getCanonicalLocales: { value: getCanonicalLocales, ...HIDDEN },
    shared: { value: shared, ...HIDDEN },
  });
  Object.defineProperty(globalThis, "Intl", { value: Intl, ...HIDDEN });
})
