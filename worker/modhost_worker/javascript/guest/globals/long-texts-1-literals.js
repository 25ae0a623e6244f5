// Finds the literal text that any match of a regular expression must hold. Whatever it does not
// know for certain requires nothing, so it can only ever rule a match out rightly.
(function (host) {
  "use strict";
  const SHORTEST = 3;
  const MOST_SPELLINGS = 16; // Of one run of characters, as small classes such as [pousr] multiply them.
  const { exec } = RegExp.prototype;
  const OPENING = /\((?:\?:|\?<\w+>|(\?<?[=!])|(?!\?))/y;
  const LITERAL = /([^\\^$.*+?()[\]{}|\x7f-\uffff])|\\([ -/:-@[-`{-~])|\[([\w:=]{1,16})\]/y;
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

    // The characters that it may be, a list of alternatives, or undefined if it requires no text.
    function atom() {
      const literal = take(LITERAL);
      if (literal) {
        const characters = [...new Set((literal[1] ?? literal[2] ?? literal[3]).toLowerCase())].join("");
        // Under the flags i and u, these two also match the Kelvin sign and the long s.
        return isUnicode && ignoresCase && /[ks]/.test(characters) ? undefined : characters;
      }
      if (take(OTHER) || (isUnicode && take(UNICODE_ESCAPE))) return undefined;
      const opening = take(OPENING);
      const inside = opening && alternatives();
      if (!opening || source[at++] !== ")") throw new SyntaxError();
      return opening[1] ? undefined : inside; // A lookaround may be negative.
    }

    function sequence() {
      const required = [];
      let spellings = [""];

      function endRun() {
        if (spellings[0].length >= SHORTEST) required.push(spellings.map((spelling) => [spelling]));
        spellings = [""];
      }

      while (at < source.length && source[at] !== "|" && source[at] !== ")") {
        const part = atom();
        const quantifier = take(QUANTIFIER);
        const isCertain = part !== undefined && !quantifier?.[1];
        if (isCertain && typeof part === "string") {
          if (spellings.length * part.length > MOST_SPELLINGS) endRun();
          spellings = spellings.flatMap((start) => [...part].map((character) => start + character));
        } else if (isCertain) {
          required.push(part);
        }
        if (quantifier || typeof part !== "string") endRun();
      }
      endRun();
      return required;
    }

    try {
      const whole = alternatives();
      return at === source.length ? whole : undefined;
    } catch {
      return undefined;
    }
  };
})
