"""A compiled mod in WebAssembly text, for what no compiler would write."""

import json

import wasmtime

_DECLARATION = json.dumps(json.dumps({"abi": 1, "hooks": [{"pattern": "tool.call"}]}))
_MODULE = r"""(module
  (@custom "modhost" {declaration})
  (memory (export "memory") 1)
  (data (i32.const 0) "\91\93\a6return\00\81\a6result\ce")
  {state}
  (func (export "modhost_reserve") (param i32) (result i32) (i32.const 1024))
  (func (export "modhost_step") (param i32) (result i64)
    (i32.store8 (i32.const 9) (i32.load8_u (i32.const 1026)))
    (if (i32.eq (i32.load8_u (i32.const 1025)) (i32.const 8)) (then (return (i64.const 23))))
    (i32.store8 (i32.const 22) {change})
    (i64.const 23)))"""


def write_compiled(path, change, state=""):
    """Write a mod that answers each call with the number that `change` leaves on the stack."""
    text = _MODULE.format(declaration=_DECLARATION, state=state, change=change)
    path.write_bytes(wasmtime.wat2wasm(text))
    return path
