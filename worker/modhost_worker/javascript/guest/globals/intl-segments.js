// Intl.Segmenter, after Unicode's UAX #29. There is no dictionary, so in scripts written without
// spaces a "word" is a whole run of letters.
(function (host) {
  "use strict";
  const { locale, isEnglish, choice, install } = Intl.shared;
  const { raw } = String;

  const EXTEND = raw`[\p{Grapheme_Extend}\p{Mc}\p{Emoji_Modifier}\u200d\u0e33\u0eb3]`;
  const EMOJI = raw`\p{Extended_Pictographic}(?:[\p{Grapheme_Extend}\p{Emoji_Modifier}]*\u200d\p{Extended_Pictographic})*`;
  const HANGUL = raw`[\u1100-\u115f]*[\uac00-\ud7a3\u1160-\u11a7][\u1160-\u11ff]*`;
  const CONJUNCT = raw`(?:[\u0915-\u0939]\u093c?\u094d)+[\u0915-\u0939]`;
  const CONTROL = raw`\r\n|[\p{Cc}\u2028\u2029\u200b\ufeff]`;
  const GRAPHEME = raw`${CONTROL}|(?:\p{Regional_Indicator}{2}|${EMOJI}|${HANGUL}|${CONJUNCT}|[^])${EXTEND}*`;
  const JOINER = raw`(?<=[\p{L}\p{M}])['’.·](?=\p{L})|(?<=\p{Nd})['’.,;](?=\p{Nd})`;
  const WORD = raw`[\p{L}\p{Nd}_](?:[\p{L}\p{Nd}\p{M}_]|${JOINER})*`;
  const SENTENCE = raw`[^]*?(?:\r\n|[\n\r]|(?:[!?。！？]+|\.(?![.\d]| *\p{Ll}))["'’”)\]]* *(?:\r?\n)?|$)`;
  const PATTERNS = {
    grapheme: new RegExp(GRAPHEME, "gu"),
    word: new RegExp(`(${WORD})| +|${GRAPHEME}`, "gu"),
    sentence: new RegExp(`(?!$)${SENTENCE}`, "gu"),
  };

  class Segmenter {
    #options;

    constructor(locales, given = {}) {
      const granularity = choice(given, "granularity", Object.keys(PATTERNS), "grapheme");
      this.#options = { locale: locale(locales, isEnglish), granularity };
    }

    resolvedOptions() { return { ...this.#options }; }

    segment(text) {
      const { granularity } = this.#options;
      const input = `${text}`;
      function* segments() {
        for (const { 0: segment, 1: word, index } of input.matchAll(PATTERNS[granularity])) {
          const data = { segment, index, input };
          yield granularity === "word" ? { ...data, isWordLike: word !== undefined } : data;
        }
      }
      const containing = (at = 0) =>
        segments().find(({ index, segment }) => index <= at && at < index + segment.length);
      return { [Symbol.iterator]: segments, containing };
    }
  }

  install(Segmenter);
})
