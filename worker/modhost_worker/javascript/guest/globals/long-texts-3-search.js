// An `exec` that asks the engine only where a match may start. A redactor runs dozens of patterns
// over each result and nearly all find nothing, which the engine learns at 40 to 400 ns a character.
// Every other method of a pattern is written on `exec`.
(function (host) {
  "use strict";
  const { readPattern, requiredBy, automatonOf, kernels, mended } = host;
  // Costs, as the number of characters that the engine searches in the same time.
  const SHORT = 16; // Calling an automaton.
  const TRYING = 50; // Trying a place that it found.
  const LONG = 512; // Looking up a plan, or looking for a pattern's literals.
  const READING = 4000; // Reading a pattern.
  const BUILDING = 10_000; // Making an automaton.
  const INDEXED = 10_000; // In a shorter text, an automaton is quicker than looking for literals.
  const MOST_CREDIT = 1000;
  const SHORT_SEARCHES = 50; // One in this many looks up its plan, in case its pattern lives on.
  const MOST_PLANS = 1000;
  const COMMON = "e \n"; // A pattern that finds something in this finds something everywhere.
  const NativeRegExp = RegExp;
  const flat = String;
  const { exec, compile } = RegExp.prototype;
  const { defineProperty, getPrototypeOf } = Object;
  const { scan } = kernels;

  // By source, since a literal makes a new object each time that it runs.
  const cachedPlan = host.newCache(MOST_PLANS);
  const plansByObject = new WeakMap();
  let shortSearches = 0;
  let crowded; // A pattern whose matches, or near misses, lie too close for an automaton to help.
  let missed; // The last long text in which a pattern found nothing, with what is known of it.

  // Null if only the engine can search for it. The copy has what the engine has, whatever the
  // pattern's own properties say.
  function planOf(regex) {
    if (getPrototypeOf(regex) !== NativeRegExp.prototype) return null;
    const copy = new NativeRegExp(mended(regex));
    const key = `${copy.flags}/${copy.source}`;
    const plan = cachedPlan(key, () => (copy.sticky ? null : newPlan(copy)));
    plansByObject.set(regex, plan);
    return plan;
  }

  function newPlan(regex) {
    const isDense = matchFrom(regex, COMMON, 0) !== null;
    return {
      regex: defineProperty(regex, "exec", { value: exec }),
      isGlobal: regex.global,
      isDense,
      searched: 0, // What it has cost so far, in characters.
      credit: 0,
      // These are undefined until the engine has cost as much as finding them out does.
      required: undefined,
      isAnchored: undefined,
      automaton: isDense ? null : undefined,
      sticky: undefined,
    };
  }

  function read(plan) {
    const pattern = readPattern(plan.regex);
    const required = pattern && requiredBy(pattern);
    plan.required = required?.every((parts) => parts.length) ? required : null;
    plan.isAnchored = !plan.regex.multiline && pattern?.every((terms) => terms[0]?.assertion === "^");
    if (!pattern) plan.automaton = null;
  }

  // The same six bits for each character as `$trigrams` in glue.wat.
  function mayHold(trigrams, literal) {
    for (let at = 0, bits = 0; at < literal.length; at++) {
      const code = literal.charCodeAt(at);
      bits = ((bits << 6) | (code & 31) | ((code >> 1) & 32)) & 0x3ffff;
      if (at >= 2 && !(trigrams[bits >> 3] & (1 << (bits & 7)))) return false;
    }
    return true;
  }

  function mayMeet(trigrams, alternatives) {
    nextAlternative: for (let i = 0; i < alternatives.length; i++) {
      const parts = alternatives[i];
      for (let j = 0; j < parts.length; j++) {
        if (!(typeof parts[j] === "string" ? mayHold : mayMeet)(trigrams, parts[j])) continue nextAlternative;
      }
      return true;
    }
    return false;
  }

  // A text is indexed only after a search has read all of it, so a lexer never pays for that.
  function searchWhole(plan, text) {
    const address = kernels.addressOf(text);
    const isKnown = missed?.address === address;
    if (isKnown && plan.required && !mayMeet((missed.trigrams ??= kernels.trigrams(text)), plan.required)) {
      plan.searched += LONG;
      if (plan.searched < BUILDING || text.length >= INDEXED) return null;
    }
    const found = search(plan, text, 0);
    if (!found && !isKnown) {
      // It is let go when the step's jobs run, so that an idle mod keeps no result alive.
      if (!missed) Promise.resolve().then(() => (missed = undefined));
      missed = { text, address, trigrams: undefined };
    }
    return found;
  }

  function matchFrom(regex, text, at) {
    regex.lastIndex = at;
    return exec.call(regex, text);
  }

  const stickyOf = (plan) => (plan.sticky ??= new NativeRegExp(plan.regex, `${plan.regex.flags}y`));

  function search(plan, text, from) {
    if (plan.automaton === undefined && (plan.searched += text.length - from) >= BUILDING) {
      plan.automaton = automatonOf(readPattern(plan.regex), plan.regex) ?? null;
    }
    let at = from;
    while (plan.automaton) {
      const start = scan(text, plan.automaton, at);
      const credit = plan.credit + (start < 0 ? text.length : start) - at - TRYING;
      plan.credit = credit > MOST_CREDIT ? MOST_CREDIT : credit < -MOST_CREDIT ? -MOST_CREDIT : credit;
      if (start < 0) return null;
      if (credit < -MOST_CREDIT) break;
      const found = matchFrom(stickyOf(plan), text, start);
      if (found) return found;
      at = start + (text.codePointAt(start) > 0xffff && plan.regex.unicode ? 2 : 1);
    }
    return matchFrom(plan.regex, text, at);
  }

  function searchByPlan(regex, plan, text) {
    const { lastIndex } = regex;
    const from = plan.isGlobal ? lastIndex : 0;
    if (typeof lastIndex !== "number" || !(from === from >>> 0 && from <= text.length)) return exec.call(regex, text);
    if (plan.required === undefined && plan.searched + text.length - from >= READING) read(plan);
    let found;
    if (plan.isAnchored) found = matchFrom(stickyOf(plan), text, from);
    else found = from === 0 && text.length >= LONG ? searchWhole(plan, text) : search(plan, text, from);
    if (plan.isGlobal) regex.lastIndex = found ? found.index + found[0].length : 0;
    if (found && (plan.automaton === null || plan.credit === -MOST_CREDIT)) crowded = regex;
    return found;
  }

  function searchAs(copy, regex, text) {
    copy.lastIndex = regex.lastIndex;
    const found = host.searchMethods.exec.call(copy, text);
    if (copy.global || copy.sticky) regex.lastIndex = copy.lastIndex;
    return found;
  }

  // For a pattern that matches all the time, a copy that goes straight to the engine.
  host.directly = function (regex) {
    const plan = plansByObject.get(regex) ?? planOf(regex);
    return plan?.isDense ? plan.regex : undefined;
  };

  host.searchMethods = {
    exec(text) {
      if (this.unicode) {
        const copy = mended(this);
        if (copy !== this) return searchAs(copy, this, text);
      }
      if (typeof text !== "string" || text.length < SHORT) return exec.call(this, text);
      if (this === crowded) return exec.call(this, text) ?? (crowded = null);
      let plan = plansByObject.get(this);
      if (plan === undefined && (text.length >= LONG || ++shortSearches % SHORT_SEARCHES === 0)) plan = planOf(this);
      if (!plan) return exec.call(this, text);
      text = flat(text);
      // A mod that goes line by line, or gets short results, spends its time on this test.
      if (plan.automaton && text.length < INDEXED && this.lastIndex === 0 && scan(text, plan.automaton, 0) < 0) return null;
      return searchByPlan(this, plan, text);
    },
    compile(source, flags) {
      plansByObject.delete(this);
      return compile.call(this, source, flags);
    },
  };
})
