// Finds the literal text that any match of a regular expression must hold. Whatever it does not
// know for certain requires nothing, so it can only ever rule a match out rightly.
(function (host) {
  "use strict";
  const SHORTEST = 3;
  const { exec } = RegExp.prototype;
  const OPENING = /\((?:\?:|\?<\w+>|(\?<?[=!])|(?!\?))/y;
  const LITERAL = /([^\\^$.*+?()[\]{}|\x7f-\uffff])|\\([ -/:-@[-`{-~])/y;
  const OTHER = /[\^$.\x7f-\uffff]|\[(?:[^\]\\]|\\[^])*\]|\\(?:[bBdDsSwWfnrtv]|x[\da-fA-F]{2}|u[\da-fA-F]{4})/y;
  const UNICODE_ESCAPE = /\\[pPu]\{[\w=]+\}/y;
  const QUANTIFIER = /(?:([*?]|\{0+(?:,\d*)?\})|\+|\{\d+(?:,\d*)?\})\??/y;

  // Gives a list of alternatives. Each is a list of requirements, all of which must hold, and each
  // of those is a text in lower case or another such list. Undefined if the syntax is not known.
  host.requiredBy = function (source, isUnicode, ignoresCase) {
    let at = 0;

    function take(pattern) {
      pattern.lastIndex = at;
      const match = exec.call(pattern, source);
      if (match) at = pattern.lastIndex;
      return match;
    }

    function alternatives() {
      const found = [sequence()];
      while (source[at] === "|") {
        at++;
        found.push(sequence());
      }
      return found;
    }

    // A character, a list of alternatives, or undefined for what requires no known text.
    function atom() {
      const literal = take(LITERAL);
      if (literal) {
        const character = (literal[1] ?? literal[2]).toLowerCase();
        // Under the flags i and u, these two also match the Kelvin sign and the long s.
        return isUnicode && ignoresCase && "ks".includes(character) ? undefined : character;
      }
      if (take(OTHER) || (isUnicode && take(UNICODE_ESCAPE))) return undefined;
      const opening = take(OPENING);
      const inside = opening && alternatives();
      if (!opening || source[at++] !== ")") throw new SyntaxError();
      return opening[1] ? undefined : inside; // A lookaround may be negative.
    }

    function sequence() {
      const required = [""];
      while (at < source.length && source[at] !== "|" && source[at] !== ")") {
        const part = atom();
        const quantifier = take(QUANTIFIER);
        const isCertain = part !== undefined && !quantifier?.[1];
        if (isCertain && typeof part === "string") required[required.length - 1] += part;
        else if (isCertain) required.push(part);
        if (quantifier || typeof part !== "string") required.push("");
      }
      return required.filter((part) => typeof part !== "string" || part.length >= SHORTEST);
    }

    try {
      const whole = alternatives();
      return at === source.length ? whole : undefined;
    } catch {
      return undefined;
    }
  };
})
