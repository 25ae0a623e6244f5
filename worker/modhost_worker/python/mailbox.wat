;; The extension module `_mailbox`, through which the worker gives the guest its steps. The
;; component model's own strings would be copied four times, and cost more than a small hook.
;;
;; The stack grows down towards address 0, and is unused between steps. Its far end is ours:
;;   16  the address and the length of a step, in `marshal`'s format
;;   24  the address and the length of the reply, in UTF-8
;;   32  the inbox, up to 32 KiB
(module
  (@dylink.0 (mem-info (memory 160 2) (table 1 0)))
  (import "env" "memory" (memory 0))
  (import "env" "__indirect_function_table" (table 0 funcref))
  (import "env" "__memory_base" (global $data i32))
  (import "env" "__table_base" (global $functions i32))
  (import "env" "malloc" (func $malloc (param i32) (result i32)))
  (import "env" "free" (func $free (param i32)))
  (import "env" "Py_GetConstant" (func $constant (param i32) (result i32)))
  (import "env" "Py_DecRef" (func $release (param i32)))
  (import "env" "PyGILState_Ensure" (func $take_lock (result i32)))
  (import "env" "PyMarshal_ReadObjectFromString" (func $unmarshal (param i32 i32) (result i32)))
  (import "env" "PyModuleDef_Init" (func $define (param i32) (result i32)))
  (import "env" "PyObject_CallOneArg" (func $call (param i32 i32) (result i32)))
  (import "env" "PyUnicode_AsUTF8AndSize" (func $text (param i32 i32) (result i32)))

  ;; The names are at 0 and 12, two PyMethodDefs at 32 (the last is empty), the PyModuleDef at 64.
  ;; Then come the function that takes steps at 144, and its latest reply at 148.
  (data (global.get $data) "listen\00\00\00\00\00\00_mailbox\00")
  (elem (global.get $functions) $listen)

  ;; `listen(function)`. The caller keeps the function alive.
  (func $listen (param $module i32) (param $function i32) (result i32)
    (i32.store offset=144 (global.get $data) (local.get $function))
    (call $constant (i32.const 0)))  ;; None

  ;; A step without an address asks for room, and is given an address. A reply without an address
  ;; says that there was no memory for the step.
  (func (export "step") (local $address i32) (local $length i32) (local $step i32) (local $reply i32)
    (if (local.tee $reply (i32.load offset=148 (global.get $data)))
      (then (call $release (local.get $reply)))
      (else (drop (call $take_lock))))  ;; At the first step, and for good: there is one thread.
    (i32.store offset=148 (global.get $data) (call $constant (i32.const 0)))
    (local.set $length (i32.load (i32.const 20)))
    (if (i32.eqz (local.tee $address (i32.load (i32.const 16)))) (then
      (i32.store (i32.const 24) (call $malloc (local.get $length)))
      (i32.store (i32.const 28) (i32.const 0))
      (return)))

    (local.set $step (call $unmarshal (local.get $address) (local.get $length)))
    (if (i32.eq (local.get $address) (i32.const 32))
      (then (memory.fill (i32.const 32) (i32.const 0) (local.get $length)))  ;; Or it would be parked.
      (else (call $free (local.get $address))))
    (i64.store (i32.const 24) (i64.const 0))
    (if (i32.eqz (local.get $step)) (then (return)))

    (local.set $reply (call $call (i32.load offset=144 (global.get $data)) (local.get $step)))
    (call $release (local.get $step))
    (if (i32.eqz (local.get $reply)) (then (unreachable)))
    (i32.store offset=148 (global.get $data) (local.get $reply))
    (i32.store (i32.const 24) (call $text (local.get $reply) (i32.const 28))))

  (func (export "PyInit__mailbox") (result i32)
    (local $at i32)
    (local.set $at (global.get $data))
    (i32.store offset=32 (local.get $at) (local.get $at))  ;; ml_name
    (i32.store offset=36 (local.get $at) (global.get $functions))  ;; ml_meth
    (i32.store offset=40 (local.get $at) (i32.const 8))  ;; ml_flags: METH_O
    (i32.store offset=84 (local.get $at) (i32.add (local.get $at) (i32.const 12)))  ;; m_name
    (i32.store offset=96 (local.get $at) (i32.add (local.get $at) (i32.const 32)))  ;; m_methods
    (call $define (i32.add (local.get $at) (i32.const 64)))))
