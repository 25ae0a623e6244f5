// Intl.NumberFormat. Numbers are rounded as decimals, so 1.005 gives 1.01 where toFixed gives 1.00.
(function (host) {
  "use strict";
  const { locale, choice, count, joined, defined, install } = Intl.shared;

  // Symbol, narrow symbol, and name in the singular and the plural.
  const CURRENCIES = {
    USD: ["$", "$", "US dollar"], EUR: ["€", "€", "euro"], GBP: ["£", "£", "British pound"],
    JPY: ["¥", "¥", "Japanese yen", "Japanese yen"], INR: ["₹", "₹", "Indian rupee"],
    CNY: ["CN¥", "¥", "Chinese yuan", "Chinese yuan"], CAD: ["CA$", "$", "Canadian dollar"],
    KRW: ["₩", "₩", "South Korean won", "South Korean won"], AUD: ["A$", "$", "Australian dollar"],
    BRL: ["R$", "R$", "Brazilian real"], MXN: ["MX$", "$", "Mexican peso"],
    NZD: ["NZ$", "$", "New Zealand dollar"], HKD: ["HK$", "$", "Hong Kong dollar"],
    TWD: ["NT$", "$", "New Taiwan dollar"], ILS: ["₪", "₪", "Israeli new shekel"],
    VND: ["₫", "₫", "Vietnamese dong", "Vietnamese dong"], PHP: ["₱", "₱", "Philippine peso"],
  };
  const LOCAL_SYMBOLS = {
    "en-GB": { USD: "US$", JPY: "JP¥" },
    "en-CA": { USD: "US$", JPY: "JP¥", CAD: "$" },
  };
  const WHOLE = "AFN ALL BIF CLP COP DJF GNF HUF IDR IQD IRR ISK JPY KMF KPW KRW LAK LBP MGA MMK PKR PYG RWF SLL "
    + "SOS SYP UGX VND VUV XAF XOF XPF YER";
  const minorDigits = (currency) => (WHOLE.includes(currency) ? 0 : /BHD|JOD|KWD|LYD|OMR|TND/.test(currency) ? 3 : 2);

  // What follows the number: narrow, short, and short in the plural if that differs.
  const UNITS = {
    bit: ["bit", " bit"], kilobit: ["kb", " kb"], megabit: ["Mb", " Mb"], gigabit: ["Gb", " Gb"],
    terabit: ["Tb", " Tb"], byte: ["B", " byte"], kilobyte: ["kB", " kB"], megabyte: ["MB", " MB"],
    gigabyte: ["GB", " GB"], terabyte: ["TB", " TB"], petabyte: ["PB", " PB"],
    nanosecond: ["ns", " ns"], microsecond: ["μs", " μs"], millisecond: ["ms", " ms"],
    second: ["s", " sec"], minute: ["m", " min"], hour: ["h", " hr"], day: ["d", " day", " days"],
    week: ["w", " wk", " wks"], month: ["m", " mth", " mths"], year: ["y", " yr", " yrs"],
    millimeter: ["mm", " mm"], centimeter: ["cm", " cm"], meter: ["m", " m"], kilometer: ["km", " km"],
    inch: ["″", " in"], foot: ["′", " ft"], yard: ["yd", " yd"], mile: ["mi", " mi"],
    gram: ["g", " g"], kilogram: ["kg", " kg"], ounce: ["oz", " oz"], pound: ["#", " lb"],
    milliliter: ["mL", " mL"], liter: ["L", " L"], gallon: ["gal", " gal"], percent: ["%", "%"],
    celsius: ["°C", "°C"], fahrenheit: ["°", "°F"], degree: ["°", " deg"],
  };
  const UNIT_NAMES = {
    celsius: ["degree Celsius", "degrees Celsius"], fahrenheit: ["degree Fahrenheit", "degrees Fahrenheit"],
    percent: ["percent", "percent"], foot: ["foot", "feet"], inch: ["inch", "inches"],
  };
  const COMPACT = { short: ["", "K", "M", "B", "T"], long: ["", "thousand", "million", "billion", "trillion"] };
  const MODES = "ceil floor expand trunc halfCeil halfFloor halfExpand halfTrunc halfEven".split(" ");

  // A decimal is {digits, power}: the BigInt `digits` times ten to the `power`, without a sign.
  function decimalOf(number) {
    const [mantissa, exponent = 0] = `${number}`.replace(/^-/, "").split("e");
    const [whole, fraction = ""] = mantissa.split(".");
    return { digits: BigInt(whole + fraction), power: exponent - fraction.length };
  }

  const magnitude = ({ digits, power }) => (digits ? `${digits}`.length + power - 1 : 0);
  const shifted = ({ digits, power }, by) => ({ digits, power: power + by });

  function roundedAt(power, decimal, mode, negative) {
    if (decimal.power >= power) return decimal;
    const unit = 10n ** BigInt(power - decimal.power);
    const [kept, rest] = [decimal.digits / unit, decimal.digits % unit];
    const direction = mode.replace("half", "").toLowerCase();
    let up = { ceil: !negative, floor: negative, expand: true, even: kept % 2n === 1n }[direction];
    if (mode.startsWith("half") && 2n * rest !== unit) up = 2n * rest > unit;
    return { digits: up && rest ? kept + 1n : kept, power };
  }

  function rounded(decimal, options, negative) {
    const { maximumSignificantDigits: significant, maximumFractionDigits: fraction } = options;
    const powers = [];
    if (significant !== undefined) powers.push(magnitude(decimal) + 1 - significant);
    if (fraction !== undefined) powers.push(-fraction);
    return roundedAt(Math.min(...powers), decimal, options.roundingMode, negative);
  }

  function exponentOf(decimal, { notation }) {
    const size = magnitude(decimal);
    const thousands = 3 * Math.floor(size / 3);
    const compact = Math.min(12, Math.max(0, thousands));
    return { standard: 0, scientific: size, engineering: thousands, compact }[notation];
  }

  function digitParts(decimal, options) {
    const places = Math.max(0, -decimal.power);
    const all = `${decimal.digits}${"0".repeat(decimal.digits ? decimal.power + places : 0)}`;
    const text = all.padStart(places + options.minimumIntegerDigits, "0");
    const whole = text.slice(0, text.length - places);
    const least = options.minimumFractionDigits ?? options.minimumSignificantDigits - 1 - magnitude(decimal);
    let fraction = text.slice(whole.length).replace(/0+$/, "");
    if (fraction || options.trailingZeroDisplay === "auto") fraction = fraction.padEnd(least, "0");
    const grouped = options.useGrouping && (options.useGrouping !== "min2" || whole.length > 4);
    const head = grouped ? whole.length % 3 || 3 : whole.length;
    const parts = [{ type: "integer", value: whole.slice(0, head) }];
    for (let at = head; at < whole.length; at += 3) {
      parts.push({ type: "group", value: "," }, { type: "integer", value: whole.slice(at, at + 3) });
    }
    if (fraction) parts.push({ type: "decimal", value: "." }, { type: "fraction", value: fraction });
    return parts;
  }

  // Text that follows the number, with the space before it as a part of its own.
  function suffix(type, text) {
    const space = text.startsWith(" ") ? [{ type: "literal", value: " " }] : [];
    return [...space, { type, value: text.trimStart() }];
  }

  function exponentParts(exponent, { notation, compactDisplay }) {
    if (notation === "compact" && exponent) {
      const name = COMPACT[compactDisplay][exponent / 3];
      return suffix("compact", compactDisplay === "long" ? ` ${name}` : name);
    }
    if (notation === "compact" || notation === "standard") return [];
    return [
      { type: "exponentSeparator", value: "E" },
      ...(exponent < 0 ? [{ type: "exponentMinusSign", value: "-" }] : []),
      { type: "exponentInteger", value: `${Math.abs(exponent)}` },
    ];
  }

  function unsignedParts(number, options, negative) {
    if (number !== number) return { parts: [{ type: "nan", value: "NaN" }], zero: true };
    if (number === Infinity || number === -Infinity) return { parts: [{ type: "infinity", value: "∞" }] };
    const exact = shifted(decimalOf(number), options.style === "percent" ? 2 : 0);
    const at = (exponent) => rounded(shifted(exact, -exponent), options, negative);
    // Rounding can carry into the next exponent: 999,999 is 1M, not 1000K.
    const first = exponentOf(exact, options);
    const exponent = exponentOf(shifted(at(first), first), options);
    const shown = at(exponent);
    const parts = [...digitParts(shown, options), ...exponentParts(exponent, options)];
    return { parts, zero: !shown.digits };
  }

  function unitText({ unit, unitDisplay }, one) {
    const [name, per] = unit.split("-per-");
    if (unitDisplay === "long") {
      const names = UNIT_NAMES[name] ?? [name, `${name}s`];
      return ` ${names[one ? 0 : 1]}${per ? ` per ${per}` : ""}`;
    }
    const [narrow, short, plural = short] = UNITS[name];
    const text = unitDisplay === "narrow" ? narrow : one ? short : plural;
    if (unit === "mile-per-hour") return text.replace("mi", "mph");
    return per ? `${text}/${per === "minute" ? "min" : UNITS[per][0]}` : text;
  }

  function withCurrency(parts, { currency, currencyDisplay, locale }, one) {
    const [symbol = currency, narrow = currency, name, plural = name && `${name}s`] = CURRENCIES[currency] ?? [];
    if (currencyDisplay === "name") {
      return [...parts, ...suffix("currency", ` ${(one ? name : plural) ?? currency}`)];
    }
    const local = LOCAL_SYMBOLS[locale]?.[currency] ?? symbol;
    const value = { code: currency, symbol: local, narrowSymbol: narrow }[currencyDisplay];
    const space = /[A-Z]$/.test(value) ? [{ type: "literal", value: "\xa0" }] : [];
    return [{ type: "currency", value }, ...space, ...parts];
  }

  function withStyle(parts, options) {
    const one = joined(parts) === "1";
    if (options.style === "percent") return [...parts, { type: "percentSign", value: "%" }];
    if (options.style === "unit") return [...parts, ...suffix("unit", unitText(options, one))];
    return options.style === "currency" ? withCurrency(parts, options, one) : parts;
  }

  function withSign(parts, { signDisplay, currencySign }, negative, zero) {
    const hidesZero = signDisplay === "exceptZero" || signDisplay === "negative";
    if (signDisplay === "never" || (zero && hidesZero)) return parts;
    if (negative && currencySign === "accounting") {
      return [{ type: "literal", value: "(" }, ...parts, { type: "literal", value: ")" }];
    }
    if (negative) return [{ type: "minusSign", value: "-" }, ...parts];
    const showsPlus = signDisplay === "always" || signDisplay === "exceptZero";
    return showsPlus ? [{ type: "plusSign", value: "+" }, ...parts] : parts;
  }

  function styleOptions(given) {
    const style = choice(given, "style", ["decimal", "percent", "currency", "unit"], "decimal");
    if ((style === "currency" || style === "unit") && given[style] === undefined) {
      throw new TypeError(`The ${style} style needs the option ${style}`);
    }
    if (style === "currency") {
      if (!/^[a-z]{3}$/i.test(given.currency)) throw new RangeError(`Invalid currency code: ${given.currency}`);
      return {
        style,
        currency: given.currency.toUpperCase(),
        currencyDisplay: choice(given, "currencyDisplay", ["code", "symbol", "narrowSymbol", "name"], "symbol"),
        currencySign: choice(given, "currencySign", ["standard", "accounting"], "standard"),
      };
    }
    if (style !== "unit") return { style };
    if (!given.unit.split("-per-").every((unit) => Object.hasOwn(UNITS, unit))) {
      throw new RangeError(`The unit ${given.unit} is not supported`);
    }
    return { style, unit: given.unit, unitDisplay: choice(given, "unitDisplay", ["short", "narrow", "long"], "short") };
  }

  function digitOptions(given, { style, currency }, compact) {
    const range = (kind, least, most) => {
      const pair = ["minimum", "maximum"].map((end) => count(given, end + kind, least, most));
      if (pair[0] > pair[1]) throw new RangeError(`maximum${kind} value is out of range.`);
      return pair;
    };
    const [fewest, most] = range("SignificantDigits", 1, 21);
    if (fewest || most) return { minimumSignificantDigits: fewest ?? 1, maximumSignificantDigits: most ?? 21 };
    const [min, max] = range("FractionDigits", 0, 100);
    if (compact && min === undefined && max === undefined) {
      return { minimumFractionDigits: 0, maximumFractionDigits: 0, maximumSignificantDigits: 2 };
    }
    const minor = currency && !compact ? minorDigits(currency) : undefined;
    return {
      minimumFractionDigits: min ?? Math.min(minor ?? 0, max ?? Infinity),
      maximumFractionDigits: max ?? Math.max(min ?? 0, minor ?? (style === "percent" ? 0 : 3)),
    };
  }

  class NumberFormat {
    #options;

    constructor(locales, given = {}) {
      const style = styleOptions(given);
      const notation = choice(given, "notation", ["standard", "scientific", "engineering", "compact"], "standard");
      const compact = notation === "compact";
      choice(given, "roundingPriority", ["auto"]);
      this.#options = {
        locale: locale(locales),
        numberingSystem: choice(given, "numberingSystem", ["latn"], "latn"),
        ...style,
        minimumIntegerDigits: count(given, "minimumIntegerDigits", 1, 21) ?? 1,
        ...digitOptions(given, style, compact),
        useGrouping: given.useGrouping ?? (compact ? "min2" : "auto"),
        notation,
        compactDisplay: compact ? choice(given, "compactDisplay", ["short", "long"], "short") : undefined,
        signDisplay: choice(given, "signDisplay", ["auto", "never", "always", "exceptZero", "negative"], "auto"),
        roundingIncrement: choice(given, "roundingIncrement", [1], 1),
        roundingMode: choice(given, "roundingMode", MODES, "halfExpand"),
        trailingZeroDisplay: choice(given, "trailingZeroDisplay", ["auto", "stripIfInteger"], "auto"),
      };
    }

    get format() { return (value) => joined(this.formatToParts(value)); }
    resolvedOptions() { return defined(this.#options); }

    formatToParts(value) {
      const number = typeof value === "bigint" ? value : Number(value);
      const negative = number < 0 || Object.is(number, -0);
      const { parts, zero } = unsignedParts(number, this.#options, negative);
      return withSign(withStyle(parts, this.#options), this.#options, negative, zero);
    }
  }

  install(NumberFormat);
})
