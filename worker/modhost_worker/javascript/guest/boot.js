// The one script that the glue evaluates. It serves modules, and starts main.js.
// The runtime's own files are named from "/", which a mod's never are.
(function (sources, randomBytes, utf8Bytes, runKernel) {
  const PACKAGES = new Map([
    ["claude-code", "/claude-code.js"],
    ["modhost", "/modhost.js"],
    ["claude-code/testing", "/testing/index.js"],
    ["modhost:gate", "/gate.js"],
  ]);
  const files = new Map(Object.entries(sources));

  function resolve(importer, specifier) {
    if (PACKAGES.has(specifier)) return PACKAGES.get(specifier);
    const isRuntime = importer.startsWith("/") || importer === "eval_script";
    if (!isRuntime) return specifier.startsWith("/") ? undefined : specifier;
    if (!/^\.\.?\//.test(specifier)) return specifier;
    const folder = importer.slice(0, importer.lastIndexOf("/") + 1);
    return (folder + specifier).replace("/./", "/").replace(/\/[^/]+\/\.\.\//, "/");
  }

  function source(name) {
    const text = files.get(name);
    files.delete(name); // The engine asks once.
    return text === undefined ? undefined : `${text}\n`; // It refuses an empty module.
  }

  const exports = [resolve, source];
  import("/main.js")
    .then((main) => {
      main.setUp(files, randomBytes, utf8Bytes, runKernel);
      exports.push(main.receive, main.flush, main.noteRejection, "ready");
    })
    .catch((error) => (exports[5] = `${error}\n${error.stack}`));
  return exports;
});
