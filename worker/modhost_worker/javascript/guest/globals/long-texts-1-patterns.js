// Reads a regular expression, to learn where it cannot match. Whatever is not known for certain is
// taken to match more, so a match is only ever ruled out rightly.
(function (host) {
  "use strict";
  const SHORTEST = 3;
  const MOST_SPELLINGS = 16; // Of one run of characters, as small classes such as [pousr] multiply them.
  const { exec } = RegExp.prototype;
  const OPENING = /\((?:\?:|\?<\w+>|(\?<?[=!])|(?!\?))/y;
  const LITERAL = /([^\\^$.*+?()[\]{}|\x7f-\uffff])|\\([ -/:-@[-`{-~])|\[([\w:=]{1,16})\]/y;
  const UNICODE_CHARACTER = /\\[pPu]\{[\w=]+\}|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|[\ud800-\udbff][\udc00-\udfff]/y;
  const CHARACTER = /[.\x7f-\uffff]|\[(?:[^\]\\]|\\[^])*\]|\\(?:[dDsSwWfnrtv]|x[\da-fA-F]{2}|u[\da-fA-F]{4})/y;
  const ASSERTION = /[$^]|\\[bB]/y;
  const REFERENCE = /\\\d+/y;
  const QUANTIFIER = /(?:([*+?])|\{(\d+)(,(\d*))?\})\??/y;

  // Gives a list of alternatives, or undefined if the syntax is not known. Each is a list of terms,
  // which have `least` and `most` repeats, and one of these:
  //   character     the source of something that matches one; with `letters`, if it lists them
  //   alternatives  those of a group
  //   assertion     the source of something that takes up no text
  //   isUnknown     for a back reference
  host.readPattern = function ({ source, unicode, ignoreCase }) {
    let at = 0;

    function take(pattern) {
      pattern.lastIndex = at;
      const match = exec.call(pattern, source);
      if (match) at = pattern.lastIndex;
      return match;
    }

    function alternatives() {
      const found = [[]];
      while (at < source.length && source[at] !== ")") {
        if (source[at] === "|") {
          at++;
          found.push([]);
        } else {
          found.at(-1).push(repeated(atom()));
        }
      }
      return found;
    }

    function atom() {
      let found = take(LITERAL);
      if (found) {
        const letters = (found[1] ?? found[2] ?? found[3]).toLowerCase();
        // Under the flags i and u, these two also match the Kelvin sign and the long s.
        const folds = unicode && ignoreCase && (letters.includes("k") || letters.includes("s"));
        return { character: found[0], letters: folds ? undefined : letters };
      }
      if ((found = (unicode && take(UNICODE_CHARACTER)) || take(CHARACTER))) return { character: found[0] };
      if ((found = take(ASSERTION))) return { assertion: found[0] };
      if (take(REFERENCE)) return { isUnknown: true };
      const inside = (found = take(OPENING)) && alternatives();
      if (!found || source[at++] !== ")") throw new SyntaxError();
      return found[1] ? { assertion: found[1] } : { alternatives: inside };
    }

    function repeated(term) {
      const found = take(QUANTIFIER);
      const sign = found?.[1];
      term.least = !found || sign === "+" ? 1 : sign ? 0 : +found[2];
      term.most = !found || sign === "?" ? 1 : sign || found[3] ? +(found[4] || Infinity) : term.least;
      return term;
    }

    try {
      const whole = alternatives();
      return at === source.length ? whole : undefined;
    } catch (error) {
      if (error instanceof SyntaxError) return undefined;
      throw error;
    }
  };

  // The text that any match must hold: a list of alternatives. Each is a list of requirements, all
  // of which must hold, and each of those is a text in lower case or another such list.
  host.requiredBy = function requiredBy(alternatives) {
    return alternatives.map((terms) => {
      const required = [];
      let spellings = [""];

      function endRun() {
        if (spellings[0].length >= SHORTEST) required.push(spellings.map((spelling) => [spelling]));
        spellings = [""];
      }

      for (const { letters, alternatives: inside, least, most } of terms) {
        if (least && letters) {
          if (spellings.length * letters.length > MOST_SPELLINGS) endRun();
          spellings = spellings.flatMap((start) => [...letters].map((letter) => start + letter));
        } else if (least && inside) {
          required.push(requiredBy(inside));
        }
        if (!letters || least !== 1 || most !== 1) endRun();
      }
      endRun();
      return required;
    });
  };
})
