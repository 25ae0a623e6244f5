;; The extension module `_immortal`, used only while the snapshot is laid out. Its one function,
;; `immortalize(object)`, is in CPython's C API but cannot be reached from Python.
(module
  (@dylink.0 (mem-info (memory 128 2) (table 1 0)))
  (import "env" "memory" (memory 0))
  (import "env" "__indirect_function_table" (table 0 funcref))
  (import "env" "__memory_base" (global $data i32))
  (import "env" "__table_base" (global $functions i32))
  (import "env" "_Py_SetImmortalUntracked" (func $set_immortal (param i32)))
  (import "env" "Py_GetConstant" (func $constant (param i32) (result i32)))
  (import "env" "PyModuleDef_Init" (func $define (param i32) (result i32)))

  ;; The names are at 0 and 12, two PyMethodDefs at 32 (the last is empty), the PyModuleDef at 64.
  (data (global.get $data) "immortalize\00_immortal\00")
  (elem (global.get $functions) $immortalize)

  (func $immortalize (param $module i32) (param $object i32) (result i32)
    (call $set_immortal (local.get $object))
    (call $constant (i32.const 0)))  ;; None

  (func (export "PyInit__immortal") (result i32)
    (local $at i32)
    (local.set $at (global.get $data))
    (i32.store offset=32 (local.get $at) (local.get $at))  ;; ml_name
    (i32.store offset=36 (local.get $at) (global.get $functions))  ;; ml_meth
    (i32.store offset=40 (local.get $at) (i32.const 8))  ;; ml_flags: METH_O
    (i32.store offset=84 (local.get $at) (i32.add (local.get $at) (i32.const 12)))  ;; m_name
    (i32.store offset=96 (local.get $at) (i32.add (local.get $at) (i32.const 32)))  ;; m_methods
    (call $define (i32.add (local.get $at) (i32.const 64)))))
