// Intl, in English. The files after this one each add a class. The standard would fall back to
// en-US for any other locale, which prints a wrong date or amount without a word; this throws.
(function (host) {
  "use strict";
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

  // These extensions ask only for what is done anyway.
  const withoutDefaults = (tag) => tag.replace(/-u(?:-nu-latn|-ca-gregory)+$/, "");

  // What the other intl files share. The last of them takes it away.
  const shared = {
    // The first of `locales` that is served, or that `also` accepts.
    locale(locales, also = () => false) {
      const tags = getCanonicalLocales(locales).map(withoutDefaults);
      const found = tags.length ? tags.find((tag) => LOCALES.includes(tag) || also(tag)) : "en-US";
      if (found) return found;
      throw new RangeError(`The locale ${tags.join(", ")} is not available here; use one of ${LOCALES.join(", ")}`);
    },

    // For what is the same in every kind of English.
    isEnglish: (tag) => /^en(?:-[A-Z\d]+)?$/.test(tag),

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
        getCanonicalLocales(locales).filter((tag) => LOCALES.includes(withoutDefaults(tag)));
      const value = new Proxy(Class, { apply: (_, self, args) => new Class(...args) });
      host.extend(Intl, { [Class.name]: value });
    },
  };

  const Intl = Object.defineProperty({}, Symbol.toStringTag, { value: "Intl" });
  host.extend(Intl, { getCanonicalLocales, shared });
  host.extend(globalThis, { Intl });
})
