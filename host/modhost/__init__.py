"""Run untrusted plugins as middleware, each in its own WASM sandbox."""
