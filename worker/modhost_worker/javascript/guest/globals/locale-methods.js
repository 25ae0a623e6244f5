// The toLocaleString family and localeCompare, on top of Intl. The engine's own ignore their options.
(function (host) {
  "use strict";
  const { Collator, DateTimeFormat, NumberFormat } = Intl;
  const { extend } = host;
  const { locale } = Intl.shared;
  delete Intl.shared;

  // Only these languages have rules of their own for case.
  const checkCasing = (locales) => locale(locales, (tag) => !/^(?:az|el|lt|tr)\b/.test(tag));

  const DATE = { year: "numeric", month: "numeric", day: "numeric" };
  const TIME = { hour: "numeric", minute: "numeric", second: "numeric" };
  const DATE_OPTIONS = ["weekday", "year", "month", "day", "dateStyle"];
  const TIME_OPTIONS = ["hour", "minute", "second", "fractionalSecondDigits", "timeStyle"];
  const MOST_KEPT = 32;
  const { compare } = new Collator();
  const cached = host.newCache(MOST_KEPT);

  // Making one of these takes longer than using it, and these methods are called in loops.
  function made(Class, locales, options = {}) {
    const isPlain = typeof (locales ?? "") === "string" && Object.getPrototypeOf(options) === Object.prototype;
    if (!isPlain) return new Class(locales, options);
    const key = JSON.stringify([Class.name, locales, options]);
    return cached(key, () => new Class(locales, options));
  }

  // `defaults` apply unless the caller asked for one of the `wanted` fields.
  function formatDate(date, locales, options = {}, wanted, defaults) {
    if (Number.isNaN(date.getTime())) return "Invalid Date";
    const asked = wanted.some((name) => options[name] !== undefined);
    return made(DateTimeFormat, locales, asked ? options : { ...options, ...defaults }).format(date);
  }

  for (const { prototype } of [Number, BigInt]) {
    extend(prototype, {
      toLocaleString(locales, options) {
        return made(NumberFormat, locales, options).format(prototype.valueOf.call(this));
      },
    });
  }

  extend(Date.prototype, {
    toLocaleString(locales, options) {
      return formatDate(this, locales, options, [...DATE_OPTIONS, ...TIME_OPTIONS], { ...DATE, ...TIME });
    },
    toLocaleDateString(locales, options) {
      return formatDate(this, locales, options, DATE_OPTIONS, DATE);
    },
    toLocaleTimeString(locales, options) {
      return formatDate(this, locales, options, TIME_OPTIONS, TIME);
    },
  });

  extend(Array.prototype, {
    toLocaleString(locales, options) {
      return Array.from(this, (item) => item?.toLocaleString(locales, options)).join();
    },
  });

  extend(String.prototype, {
    localeCompare(other, locales, options) {
      const isPlain = locales === undefined && options === undefined;
      return (isPlain ? compare : made(Collator, locales, options).compare)(this, other);
    },
    toLocaleLowerCase(locales) {
      checkCasing(locales);
      return `${this}`.toLowerCase();
    },
    toLocaleUpperCase(locales) {
      checkCasing(locales);
      return `${this}`.toUpperCase();
    },
  });
})
