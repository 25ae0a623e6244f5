// Under the flags i and u the engine folds the text, and compares it with two kinds of set that do
// not fit: `\p{Lu}` outside a class is left unfolded, so it matches no capital, and `\W` inside one
// holds the long s and the Kelvin sign, so it matches s and k. Such a pattern runs as a mended copy.
(function (host) {
  "use strict";
  const MOST_KEPT = 1000;
  const NOT_WORD = "\\0-\\/:-@\\[-\\^`{-\\u017e\\u0180-\\u2129\\u212b-\\u{10ffff}";
  const NativeRegExp = RegExp;
  const { exec } = RegExp.prototype;
  const TOKEN = /\\[pP]\{[^}]*\}|\\[^]|[[\]]/g;

  const cachedSource = host.newCache(MOST_KEPT);
  const cachedCopy = host.newCache(MOST_KEPT);

  function mendedSource(source) {
    let [mended, done, isInClass] = ["", 0, false];
    for (let found; (found = exec.call(TOKEN, source)); done = TOKEN.lastIndex) {
      let [token] = found;
      if (token.length === 1) isInClass = token === "[";
      else if (isInClass && token === "\\W") token = NOT_WORD;
      else if (!isInClass && token.length > 2) token = `[${token}]`;
      mended += source.slice(done, found.index) + token;
    }
    return mended + source.slice(done);
  }

  // The pattern itself if the engine reads it rightly. A copy is shared, so set its `lastIndex`.
  host.mended = function (regex) {
    if (!regex.unicode || !regex.ignoreCase) return regex;
    const { source } = regex;
    const mended = cachedSource(source, mendedSource);
    if (mended === source) return regex;
    const { flags } = regex;
    return cachedCopy(`${flags}/${source}`, () => new NativeRegExp(mended, flags));
  };
})
