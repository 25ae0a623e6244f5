"""wasmtime: the engine, its bindings, and the cache of compiled runtimes."""
