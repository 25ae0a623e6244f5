;; A guard that misbehaves in the way that a tool call names.
(module
  (@custom "modhost"
    "{\"abi\":1,\"kind\":\"guard\",\"hooks\":["
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"loop\"}},"
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"memory\"}},"
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"recursion\"}},"
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"trap\"}},"
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"junk\"}},"
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"wild-pointer\"}},"
    "{\"pattern\":\"tool.call\",\"matcher\":{\"tool\":\"message-flood\"}}]}\n")

  ;; Replies take the first 16 pages, and the input buffer follows.
  (memory (export "memory") 16)
  (global $input i32 (i32.const 0x100000))
  ;; At 0, [["return", 1]]. At 16, the start of a list of 100,000 ["close", 1].
  (data (i32.const 0) "\91\92\a6return\01")
  (data (i32.const 16) "\dd\00\01\86\a0" "\92\a5close\01")

  (func (export "modhost_reserve") (param $size i32) (result i32)
    (select (i32.const 0) (global.get $input)
      (i32.lt_s (memory.grow (i32.add (i32.shr_u (local.get $size) (i32.const 16)) (i32.const 1)))
        (i32.const 0))))

  ;; The address that follows the unsigned msgpack integer at $at.
  (func $after (param $at i32) (result i32)
    (local $tag i32)
    (local.set $tag (i32.load8_u (local.get $at)))
    (i32.add (i32.add (local.get $at) (i32.const 1))
      (select (i32.const 0) (i32.shl (i32.const 1) (i32.and (local.get $tag) (i32.const 3)))
        (i32.lt_u (local.get $tag) (i32.const 0x80)))))

  (func $descend (result i64) (i64.add (call $descend) (i64.const 1)))

  (func $hoard
    (local $page i32)
    (loop $more
      (local.set $page (memory.grow (i32.const 1)))
      (memory.fill (i32.shl (local.get $page) (i32.const 16)) (i32.const 1) (i32.const 0x10000))
      (br_if $more (i32.ge_s (local.get $page) (i32.const 0)))))

  (func $flood (result i64)
    (local $at i32)
    (local.set $at (i32.const 29))
    (loop $more
      (i64.store (local.get $at) (i64.load (i32.const 21)))
      (local.set $at (i32.add (local.get $at) (i32.const 8)))
      (br_if $more (i32.lt_u (local.get $at) (i32.const 800_021))))
    (i64.or (i64.const 0x10_0000_0000) (i64.const 800_005)))

  ;; A step is [kind, run, now, spent, hook, ...], and a reply is address << 32 | length.
  (func (export "modhost_step") (param i32) (result i64)
    (local $kind i32)
    (local.set $kind (i32.load8_u offset=1 (global.get $input)))
    (if (i32.eq (local.get $kind) (i32.const 8)) (then (return (i64.const 10))))
    (if (local.get $kind) (then (return (i64.const 0))))
    (block $message-flood
      (block $wild-pointer
        (block $junk
          (block $trap
            (block $recursion
              (block $memory
                (block $loop
                  (br_table $loop $memory $recursion $trap $junk $wild-pointer $message-flood
                    (i32.load8_u (call $after (call $after (call $after
                      (i32.add (global.get $input) (i32.const 2))))))))
                (loop $forever (br $forever)))
              (call $hoard)
              (unreachable))
            (return (call $descend)))
          (return (i64.load (i32.const 0xfff0_0000))))
        (return (i64.const 0x2_0000_0007)))
      (return (i64.const 0xfff0_0000_0000_0010)))
    (call $flood)))
