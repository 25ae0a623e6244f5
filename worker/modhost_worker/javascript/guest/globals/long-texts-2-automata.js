// Turns a pattern into a Glushkov automaton of up to 64 states, one for each character in it, which
// `$run` in glue.wat takes through a text some thirty times faster than the engine goes. It accepts
// wherever the pattern may match: it skips assertions, and stops where it runs out of states.
(function (host) {
  "use strict";
  const STATES = 64;
  const MOST_COPIES = 20; // Of a term with a count. The last one loops instead.
  const MOST_PLACES = 400;
  const OTHER = 128; // Stands for every code unit beyond ASCII.
  // Its layout, in sets of 64 bits. A state in STAY, NEXT or SKIP leads to itself or to the first
  // or second after it. One in RARE accepts, or has more in its row of FOLLOW. TAKE is by code unit.
  const [FIRST, ACCEPT, STAY, NEXT, SKIP, RARE, FOLLOW] = [0, 1, 2, 3, 4, 5, 6];
  const TAKE = FOLLOW + STATES;
  const NativeRegExp = RegExp;
  const { exec } = RegExp.prototype;
  const { fromCharCode } = String;
  const ASCII = fromCharCode(...Array(OTHER).keys());
  const ONLY_ASCII = /^(?!\.$|\[\^)(?:[^\\\x80-\uffff]|\\[ -/:-@[-`{-~dwfnrtv]|\\x[0-7][\da-f])+$/;
  const NOTHING = { first: [], last: [], mayBeEmpty: true };

  const cachedUnits = host.newCache(MOST_PLACES);

  function unitsOf(character, { unicode, ignoreCase, dotAll }) {
    const flags = `g${unicode ? "u" : ""}${ignoreCase ? "i" : ""}${dotAll ? "s" : ""}`;
    return cachedUnits(`${flags}/${character}`, () => {
      const units = (unicode && ignoreCase) || !exec.call(ONLY_ASCII, character) ? [OTHER] : [];
      const finder = new NativeRegExp(`${character}+`, flags);
      for (let found; (found = exec.call(finder, ASCII));) {
        for (let unit = found.index; unit < finder.lastIndex; unit++) units.push(unit);
      }
      return units;
    });
  }

  // Each place has the `character` that it takes, if that is known, and the places that `follow`.
  function placesOf(pattern) {
    const places = [];
    const link = (from, to) => from.forEach((place) => place.follow.push(...to));

    function joined(head, tail) {
      link(head.last, tail.first);
      return {
        first: head.mayBeEmpty ? head.first.concat(tail.first) : head.first,
        last: tail.mayBeEmpty ? head.last.concat(tail.last) : tail.last,
        mayBeEmpty: head.mayBeEmpty && tail.mayBeEmpty,
      };
    }

    function either(alternatives) {
      const parts = alternatives.map((terms) => terms.reduce((head, term) => joined(head, repeated(term)), NOTHING));
      return {
        first: parts.flatMap((part) => part.first),
        last: parts.flatMap((part) => part.last),
        mayBeEmpty: parts.some((part) => part.mayBeEmpty),
      };
    }

    function once({ character, alternatives }) {
      const hasRoom = places.length < MOST_PLACES;
      if (alternatives && hasRoom) return either(alternatives);
      const place = { character: hasRoom ? character : undefined, follow: [] };
      places.push(place);
      return { first: [place], last: [place], mayBeEmpty: false };
    }

    function repeated(term) {
      if (term.assertion) return NOTHING;
      let [whole, copies] = [NOTHING, 1];
      for (; copies < term.least && copies < MOST_COPIES; copies++) whole = joined(whole, once(term));
      const final = once(term);
      if (term.most > copies) link(final.last, final.first);
      if (term.least === 0) final.mayBeEmpty = true;
      return joined(whole, final);
    }

    return { places, ...either(pattern) };
  }

  // As a string of bytes, or undefined if it would accept everywhere.
  host.automatonOf = function (pattern, regex) {
    const { places, first, last, mayBeEmpty } = placesOf(pattern);
    const nearest = new Set(); // It grows while it is read, so the order is by distance from the start.
    const reach = (place) => place.character && nearest.size < STATES && nearest.add(place);
    if (mayBeEmpty || !first.every(reach)) return undefined;
    for (const place of nearest) if (!last.includes(place)) place.follow.forEach(reach);
    const states = places.filter((place) => nearest.has(place));
    states.forEach((place, state) => (place.state = state));

    const sets = new Int32Array(2 * (TAKE + OTHER + 1));
    const add = (set, state) => (sets[2 * set + (state >> 5)] |= 1 << state);
    for (const { state } of first) add(FIRST, state);
    for (const place of states) {
      const { state, follow } = place;
      const units = unitsOf(place.character, regex);
      for (let i = 0, half = 2 * TAKE + (state >> 5); i < units.length; i++) sets[half + 2 * units[i]] |= 1 << state;
      if (regex.unicode && units[0] === OTHER) add(STAY, state); // The character may be two units.
      if (last.includes(place) || !follow.every((each) => nearest.has(each))) {
        add(ACCEPT, state);
        add(RARE, state);
        continue;
      }
      for (const { state: to } of follow) {
        add([STAY, NEXT, SKIP][to - state] ?? RARE, state);
        add(FOLLOW + state, to);
      }
    }
    return fromCharCode.apply(null, new Uint8Array(sets.buffer));
  };
})
