// Time zones, from the TZif files (RFC 8536) that the image holds. Each is read when first named.
(function (host) {
  "use strict";
  const HOUR = 3600;
  const DAY = 24 * HOUR;
  const HEADER_BYTES = 44;
  const LOCAL = "<?([A-Za-z]+|[+-]\\d+)>?";
  const CLOCK = "([+-]?\\d+(?::\\d+)*)";
  const CHANGE = `,M(\\d+)\\.(\\d)\\.(\\d)(?:/${CLOCK})?`;
  const RULE = `^${LOCAL}${CLOCK}(?:${LOCAL}${CLOCK}?${CHANGE}${CHANGE})?$`;

  const known = new Map();
  // From a name in lower case to [its spelling, start, end], as offsets in the data. Parsing all of
  // it would take each new session milliseconds.
  const { zoneIndex } = host;

  function seconds(clock) {
    const [hours, minutes = 0, rest = 0] = clock.split(":").map(Math.abs);
    return (clock[0] === "-" ? -1 : 1) * (hours * HOUR + minutes * 60 + rest);
  }

  // The moment of "the nth such weekday of the month", by a clock that reads UTC. 5 means the last.
  function changeIn(year, [month, week, weekday, clock = "2"]) {
    const first = Date.UTC(year, month - 1, 1) / 1000;
    const day = ((weekday - new Date(first * 1000).getUTCDay() + 7) % 7) + 7 * (week - 1);
    const overruns = first + day * DAY >= Date.UTC(year, +month, 1) / 1000;
    return first + (overruns ? day - 7 : day) * DAY + seconds(clock);
  }

  // What holds after the last listed change, such as "CET-1CEST,M3.5.0,M10.5.0/3".
  function ruleOf(text) {
    const [, name, west, summerName, summerWest, ...changes] = new RegExp(RULE).exec(text);
    const standard = { offset: 0 - seconds(west), abbreviation: name };
    if (!summerName) return () => standard;
    const offset = summerWest ? 0 - seconds(summerWest) : standard.offset + HOUR;
    const summer = { offset, abbreviation: summerName };
    return (time) => {
      const year = new Date((time + standard.offset) * 1000).getUTCFullYear();
      const start = changeIn(year, changes.slice(0, 4)) - standard.offset;
      const end = changeIn(year, changes.slice(4)) - summer.offset;
      return (start < end ? time >= start && time < end : time >= start || time < end) ? summer : standard;
    };
  }

  function parse(bytes) {
    const view = new DataView(bytes.buffer, bytes.byteOffset);
    const text = (start, end) => String.fromCharCode(...bytes.subarray(start, end));
    function layout(header, timeBytes) {
      const [ut, standard, leaps, count, kinds, letters] =
        [20, 24, 28, 32, 36, 40].map((at) => view.getUint32(header + at));
      const times = header + HEADER_BYTES;
      const types = times + count * (timeBytes + 1);
      const names = types + kinds * 6;
      return { count, times, types, names, end: names + letters + leaps * (timeBytes + 4) + standard + ut };
    }
    const { count, times, types, names, end } = layout(layout(0, 4).end, 8); // Past the 32-bit copy.
    const changes = Array.from({ length: count }, (_, i) => Number(view.getBigInt64(times + 8 * i)));
    const footer = text(end).trim();
    const rule = footer && ruleOf(footer);
    return (time) => {
      if (rule && !(time < changes.at(-1))) return rule(time);
      const latest = changes.findLastIndex((change) => change <= time);
      const type = types + 6 * (latest < 0 ? 0 : bytes[times + 8 * count + latest]);
      const name = names + bytes[type + 5];
      return { offset: view.getInt32(type), abbreviation: text(name, bytes.indexOf(0, name)) };
    };
  }

  function load(key) {
    if (key === "utc") return { name: "UTC", at: () => ({ offset: 0, abbreviation: "UTC" }) };
    const [, sign, hours, minutes = "00"] = /^([+-])([01]\d|2[0-3])(?::?([0-5]\d))?$/.exec(key) ?? [];
    if (sign) {
      const name = `${sign}${hours}:${minutes}`;
      return { name, at: () => ({ offset: seconds(name), abbreviation: name }) };
    }
    const at = zoneIndex.indexOf(`${JSON.stringify(key)}:[`);
    if (at < 0) return undefined;
    const [name, start, end] = JSON.parse(zoneIndex.slice(zoneIndex.indexOf("[", at), zoneIndex.indexOf("]", at) + 1));
    return { name, at: parse(Uint8Array.fromBase64(host.zoneData.slice(start, end))) };
  }

  // {name, at}. `at` takes seconds since 1970, and gives {offset, abbreviation}, in seconds east.
  Intl.shared.zone = function (written) {
    const key = `${written}`.toLowerCase();
    const zone = known.get(key) ?? load(key);
    if (!zone) throw new RangeError(`Invalid time zone specified: ${written}`);
    known.set(key, zone);
    return zone;
  };

  function supportedValuesOf(key) {
    if (key !== "timeZone") throw new RangeError(`Only "timeZone" has a list of values, not ${key}`);
    return Object.values(JSON.parse(zoneIndex)).map(([name]) => name).sort();
  }
  host.extend(Intl, { supportedValuesOf });
})
