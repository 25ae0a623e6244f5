// Intl.DateTimeFormat. A guest's own time zone is UTC.
(function (host) {
  "use strict";
  const { locale, choice, joined, defined, install, zone } = Intl.shared;

  const MONTHS = "January February March April May June July August September October November December".split(" ");
  const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
  const ERAS = { long: ["Before Christ", "Anno Domini"], short: ["BC", "AD"], narrow: ["B", "A"] };
  const NUMERIC = ["numeric", "2-digit"];
  const NAMED = ["long", "short", "narrow"];
  const FIELDS = {
    weekday: NAMED, era: NAMED, year: NUMERIC, month: [...NUMERIC, ...NAMED], day: NUMERIC,
    hour: NUMERIC, minute: NUMERIC, second: NUMERIC, fractionalSecondDigits: [1, 2, 3],
    timeZoneName: ["short", "long", "shortOffset", "longOffset", "shortGeneric", "longGeneric"],
  };
  const DATE = { year: "numeric", month: "numeric", day: "numeric" };
  const TIME = { hour: "numeric", minute: "numeric", second: "numeric" };
  const DATE_STYLES = {
    full: { ...DATE, weekday: "long", month: "long" },
    long: { ...DATE, month: "long" },
    medium: { ...DATE, month: "short" },
    short: DATE,
  };
  const TIME_STYLES = {
    full: { ...TIME, timeZoneName: "long" },
    long: { ...TIME, timeZoneName: "short" },
    medium: TIME,
    short: { hour: "numeric", minute: "numeric" },
  };

  const US = { order: ["month", "day", "year"], slash: "/", cycle: "h12", periods: ["AM", "PM"], comma: ", " };
  const GB = { ...US, order: ["day", "month", "year"], pads: true, dayFirst: true, cycle: "h23", periods: ["am", "pm"] };
  const ISO = { order: ["year", "month", "day"], slash: "-", pads: true };
  // Swedish is here only because it is the usual way to ask for "2024-03-09 14:05:00".
  const SWEDISH = { ...GB, ...ISO, comma: " " };
  const CONVENTIONS = {
    en: US, "en-US": US, "en-GB": GB, "en-CA": { ...US, ...ISO, periods: ["a.m.", "p.m."] },
    sv: SWEDISH, "sv-SE": SWEDISH,
  };

  const two = (number) => `${number % 100}`.padStart(2, "0");
  const named = (name, width) => name.slice(0, { short: 3, narrow: 1 }[width]);

  // By abbreviation and hours east, since Cuba and China also write CST. Any other zone is
  // named by its offset, as the standard allows.
  const AMERICAN = {
    AST: [-4, "Atlantic Standard"], ADT: [-3, "Atlantic Daylight"], EST: [-5, "Eastern Standard"],
    EDT: [-4, "Eastern Daylight"], CST: [-6, "Central Standard"], CDT: [-5, "Central Daylight"],
    MST: [-7, "Mountain Standard"], MDT: [-6, "Mountain Daylight"], PST: [-8, "Pacific Standard"],
    PDT: [-7, "Pacific Daylight"], AKST: [-9, "Alaska Standard"], AKDT: [-8, "Alaska Daylight"],
    HST: [-10, "Hawaii-Aleutian Standard"],
  };
  const EUROPEAN = {
    BST: [1, "British Summer"], WET: [0, "Western European Standard"], WEST: [1, "Western European Summer"],
    CET: [1, "Central European Standard"], CEST: [2, "Central European Summer"],
    EET: [2, "Eastern European Standard"], EEST: [3, "Eastern European Summer"],
  };
  const UNIVERSAL = { UTC: [0, "Coordinated Universal"], GMT: [0, "Greenwich Mean"] };

  function zoneName({ offset, abbreviation }, width, convention) {
    const nameIn = (table) => table[abbreviation]?.[0] * 3600 === offset && `${table[abbreviation][1]} Time`;
    const name = nameIn(UNIVERSAL) || nameIn(AMERICAN) || nameIn(EUROPEAN);
    if (width === "long" && name && convention !== SWEDISH) return name;
    if (width === "short" && (nameIn(UNIVERSAL) || nameIn(convention.dayFirst ? EUROPEAN : AMERICAN))) {
      return abbreviation;
    }
    if (!offset) return "GMT";
    const east = Math.abs(offset);
    const [hours, minutes, seconds] = [Math.floor(east / 3600), Math.floor(east / 60) % 60, east % 60];
    const isLong = width.startsWith("long");
    const rest = (isLong || minutes || seconds ? `:${two(minutes)}` : "") + (seconds ? `:${two(seconds)}` : "");
    return `GMT${offset < 0 ? "-" : "+"}${isLong ? two(hours) : hours}${rest}`;
  }

  // Each item is [the literal before it, its type, its text or nothing if it is not shown].
  function partsOf(...items) {
    return items.filter((item) => item[2]).flatMap(([before, type, value], i) =>
      i ? [{ type: "literal", value: before }, { type, value }] : [{ type, value }]);
  }

  function dateParts(date, fields, convention) {
    const isNamed = NAMED.includes(fields.month);
    const pads = convention.pads && !isNamed && convention.order.filter((name) => fields[name]).length > 1;
    const number = (name, value, padded) =>
      fields[name] && (padded || fields[name] === "2-digit" ? two(value) : `${value}`);
    const year = date.getUTCFullYear();
    const era = fields.era && ERAS[fields.era][year > 0 ? 1 : 0];
    const text = {
      year: number("year", year > 0 ? year : 1 - year),
      month: isNamed ? named(MONTHS[date.getUTCMonth()], fields.month) : number("month", date.getUTCMonth() + 1, pads),
      day: number("day", date.getUTCDate(), pads),
    };
    const weekday = ["", "weekday", fields.weekday && named(WEEKDAYS[date.getUTCDay()], fields.weekday)];
    const afterWeekday = fields.month && !(convention.dayFirst && isNamed && !fields.year) ? ", " : " ";
    const order = (isNamed ? (convention.dayFirst ? GB : US) : convention).order.filter((name) => text[name]);
    const between = (name) =>
      !isNamed ? convention.slash : name === "year" && text.day && !convention.dayFirst ? ", " : " ";
    const items = order.map((name, i) => [i ? between(name) : afterWeekday, name, text[name]]);
    return partsOf(weekday, ...items, [" ", "era", era]);
  }

  function timeParts(date, fields, convention) {
    const { hour, minute, second, fractionalSecondDigits, hourCycle } = fields;
    const hours = date.getUTCHours();
    const shown = { h11: hours % 12, h12: hours % 12 || 12, h23: hours, h24: hours || 24 }[hourCycle];
    const paired = (value, other) => (other ? two(value) : `${value}`);
    const milliseconds = `${date.getUTCMilliseconds()}`.padStart(3, "0");
    return partsOf(
      ["", "hour", hour && paired(shown, hour === "2-digit" || !fields.hour12)],
      [":", "minute", minute && paired(date.getUTCMinutes(), hour || second)],
      [":", "second", second && paired(date.getUTCSeconds(), minute)],
      [".", "fractionalSecond", milliseconds.slice(0, fractionalSecondDigits ?? 0)],
      [" ", "dayPeriod", hour && fields.hour12 && convention.periods[hours < 12 ? 0 : 1]],
    );
  }

  function fieldsOf(given, convention) {
    const fields = defined(Object.fromEntries(
      Object.entries(FIELDS).map(([name, allowed]) => [name, choice(given, name, allowed)]),
    ));
    const [dateStyle, timeStyle] = ["dateStyle", "timeStyle"].map((name) => choice(given, name, Object.keys(DATE_STYLES)));
    if (!dateStyle && !timeStyle) {
      return Object.keys(fields).some((name) => name !== "timeZoneName" && name !== "era") ? fields : { ...DATE, ...fields };
    }
    const [clash] = Object.keys(fields);
    if (clash) throw new TypeError(`The option ${clash} cannot be used with dateStyle or timeStyle`);
    const shortYear = dateStyle === "short" && convention === US ? { year: "2-digit" } : {};
    return { ...DATE_STYLES[dateStyle], ...shortYear, ...TIME_STYLES[timeStyle] };
  }

  function clockOf(given, convention) {
    const asked = choice(given, "hourCycle", ["h11", "h12", "h23", "h24"], convention.cycle);
    const hourCycle = given.hour12 === undefined ? asked : given.hour12 ? "h12" : "h23";
    return { hourCycle, hour12: hourCycle < "h23" };
  }

  class DateTimeFormat {
    #options;
    #zone;

    constructor(locales, given = {}) {
      choice(given, "calendar", ["gregory", "iso8601"]);
      choice(given, "numberingSystem", ["latn"]);
      if (given.dayPeriod !== undefined) throw new RangeError("The option dayPeriod is not available here; use hour12");
      const hasWords =
        given.weekday || given.era || NAMED.includes(given.month) || (given.dateStyle ?? "short") !== "short";
      const tag = locale(locales, (each) => !hasWords && ["sv", "sv-SE"].includes(each));
      this.#zone = zone(given.timeZone === undefined ? "UTC" : given.timeZone);
      const timeZone = this.#zone.name;
      const fields = fieldsOf(given, CONVENTIONS[tag]);
      const clock = fields.hour && clockOf(given, CONVENTIONS[tag]);
      this.#options = { locale: tag, calendar: "gregory", numberingSystem: "latn", timeZone, ...clock, ...fields };
    }

    get format() { return (date) => joined(this.formatToParts(date)); }
    resolvedOptions() { return { ...this.#options }; }

    formatToParts(when = Date.now()) {
      const fields = this.#options;
      const convention = CONVENTIONS[fields.locale];
      const ms = new Date(Number(when)).getTime();
      if (Number.isNaN(ms)) throw new RangeError("Invalid time value");
      const localTime = this.#zone.at(Math.floor(ms / 1000));
      const local = new Date(ms + localTime.offset * 1000);
      const [date, time] = [dateParts(local, fields, convention), timeParts(local, fields, convention)];
      const literal = (value) => ({ type: "literal", value });
      const onlyWeekday = date.length === 1 && fields.weekday;
      const between = fields.month === "long" ? " at " : onlyWeekday ? " " : convention.comma;
      const parts = date.length && time.length ? [...date, literal(between), ...time] : [...date, ...time];
      if (!fields.timeZoneName) return parts;
      const name = { type: "timeZoneName", value: zoneName(localTime, fields.timeZoneName, convention) };
      return [...parts, literal(time.length ? " " : between), name];
    }
  }

  install(DateTimeFormat);
})
