;; What QuickJS imports, apart from randomness and an empty environment. The callbacks
;; need its exports, which do not exist yet, so they go through a table that glue.wat fills in.
(module
  (table (export "callbacks") 4 4 funcref)
  (type $five (func (param i32 i32 i32 i32 i32) (result i32)))
  (type $three (func (param i32 i32 i32) (result i32)))

  (func (export "host_call") (type $five)
    (call_indirect (type $five)
      (local.get 0) (local.get 1) (local.get 2) (local.get 3) (local.get 4) (i32.const 0)))
  (func (export "host_module_normalize") (type $five)
    (call_indirect (type $five)
      (local.get 0) (local.get 1) (local.get 2) (local.get 3) (local.get 4) (i32.const 1)))
  (func (export "host_module_load") (type $three)
    (call_indirect (type $three) (local.get 0) (local.get 1) (local.get 2) (i32.const 2)))
  (func (export "host_clock") (param i32 i64 i32) (result i32)
    (call_indirect (param i32 i64 i32) (result i32)
      (local.get 0) (local.get 1) (local.get 2) (i32.const 3)))
  (func (export "host_interrupt") (result i32) (i32.const 0))

  ;; There are no files: 8 is EBADF.
  (func (export "fd_close") (param i32) (result i32) (i32.const 8))
  (func (export "fd_fdstat_get") (param i32 i32) (result i32) (i32.const 8))
  (func (export "fd_seek") (param i32 i64 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_write") (param i32 i32 i32 i32) (result i32) (i32.const 8))
  (func (export "proc_exit") (param i32) (unreachable)))
