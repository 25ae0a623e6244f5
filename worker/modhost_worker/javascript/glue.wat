;; Drives QuickJS, so that a whole step is one preemptible call with no Python inside it.
;;
;; QuickJS's stack grows down from 1 MiB and is stopped at 512 KiB. The space below is ours:
;;    16  handles of resolve, source, receive, flush, noteRejection (see guest/boot.js)
;;    36  handle of `undefined`
;;    40  what a call gives back
;;    48  the arguments of a call, read before it starts, so that calls may nest
;;    64  three borrowed handles, 24 bytes each
;;   144  what to add to WASI's monotonic clock, so that it counts from the mod's load
;;   152  how often the time of day was read or random bytes were asked for
;;   156  1 while booting
;;   160  0, or 1 more than the microseconds at which a test holds the time of day
;;   256  the inbox, up to 64 KiB
;; Keeping it all in the guest's memory makes it part of the booted image.
(module
  (import "guest" "memory" (memory 0))
  (import "guest" "functions" (table $functions 0 funcref))
  (import "env" "callbacks" (table $callbacks 4 funcref))
  (import "wasi_snapshot_preview1" "clock_time_get"
    (func $clock_time_get (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
  (import "guest" "qjs_alloc" (func $alloc (param i32) (result i32)))
  (import "guest" "qjs_free" (func $free (param i32 i32)))
  (import "guest" "qjs_last_ptr" (func $text_address (result i32)))
  (import "guest" "qjs_last_len" (func $text_length (result i32)))
  (import "guest" "qjs_result_free" (func $free_text))
  (import "guest" "new_number" (func $new_number (param i64) (result i32)))
  (import "guest" "free_value" (func $release (param i32)))
  (import "guest" "new_undefined" (func $new_undefined (result i32)))
  (import "guest" "new_string" (func $new_string (param i32 i32) (result i32)))
  (import "guest" "new_from_json" (func $parse (param i32 i32 i32) (result i32)))
  (import "guest" "new_function" (func $new_function (param i32 i32) (result i32)))
  (import "guest" "new_uint8array" (func $new_bytes (param i32 i32 i32) (result i32)))
  (import "guest" "get_string" (func $get_string (param i32) (result i32)))
  (import "guest" "get_arraybuffer" (func $get_bytes (param i32) (result i32)))
  (import "guest" "get_number" (func $get_number (param i32 i32) (result i32)))
  (import "guest" "get_index" (func $get_index (param i32 i32 i32) (result i32)))
  (import "guest" "eval_code" (func $eval (param i32 i32 i32) (result i32)))
  (import "guest" "call_function" (func $call_function (param i32 i32 i32 i32 i32) (result i32)))
  (import "guest" "execute_pending_jobs" (func $execute_jobs (result i32)))
  (import "guest" "run_gc" (func $collect))
  (export "memory" (memory 0)) ;; WASI writes to its caller's.

  ;; image.py adds these two slots to the 609 that QuickJS has.
  (elem (table $functions) (i32.const 609) func $block_size $track_rejection)
  (elem (table $callbacks) (i32.const 0) func $host_function $resolve_module $load_module $clock)

  ;; Call the function whose handle is at `$slot`. Gives a handle, or 0 if it threw.
  (func $call (param $slot i32) (param $count i32) (result i32)
    (drop (call $call_function (i32.load (local.get $slot)) (i32.load (i32.const 36))
      (i32.const 48) (local.get $count) (i32.const 40)))
    (i32.load (i32.const 40)))

  ;; The same with one or two arguments, whose handles it releases.
  (func $apply (param $slot i32) (param $first i32) (param $second i32) (result i32)
    (i32.store (i32.const 48) (local.get $first))
    (i32.store (i32.const 52) (local.get $second))
    (call $call (local.get $slot) (select (i32.const 2) (i32.const 1) (local.get $second)))
    (call $release (local.get $first))
    (call $release (local.get $second)))

  ;; Release a handle, leaving its string at `$text_address`. Gives 0 if it held no string.
  (func $take_text (param $handle i32) (result i32)
    (i32.eqz (call $get_string (local.get $handle)))
    (call $release (local.get $handle)))

  ;; A string as `address << 32 | length`, or -1.
  (func $reply (param $handle i32) (result i64)
    (if (i32.eqz (call $take_text (local.get $handle))) (then (return (i64.const -1))))
    (i64.or (i64.shl (i64.extend_i32_u (call $text_address)) (i64.const 32))
      (i64.extend_i32_u (call $text_length))))

  ;; Gives whether there were any.
  (func $run_jobs (result i32) (local $count i32)
    (local.set $count (call $execute_jobs))
    (if (i32.eq (local.get $count) (i32.const 100000)) ;; It stops there, with more to do.
      (then (loop $more (br_if $more (call $execute_jobs)))))
    (local.get $count))

  ;; Room for a step that is too large for the inbox, or 0. The parser copies the head, and would
  ;; trap if it could not, so there must be room for that too.
  (func (export "reserve") (param $length i32) (param $head i32) (result i32) (local $block i32)
    (call $free_text)
    (if (local.tee $block (call $reserve (local.get $length) (local.get $head)))
      (then (return (local.get $block))))
    (call $collect)
    (call $reserve (local.get $length) (local.get $head)))

  (func $reserve (param $length i32) (param $head i32) (result i32) (local $spare i32)
    (local.set $head (i32.add (local.get $head) (i32.const 16)))
    (if (i32.eqz (local.tee $spare (call $alloc (local.get $head)))) (then (return (i32.const 0))))
    (call $alloc (local.get $length))
    (call $free (local.get $spare) (local.get $head)))

  ;; An argument for `receive`: a string, or `undefined` in place of an empty one. 0 if it failed.
  (func $text (param $address i32) (param $length i32) (result i32)
    (if (result i32) (local.get $length)
      (then (call $new_string (local.get $address) (local.get $length)))
      (else (i32.load (i32.const 36)))))

  ;; At `$address` lie a JSON array and two texts, of these lengths. Gives a `$reply`, 0 if the
  ;; hook only passed the event on, or 1 if there was no memory for the step and nothing was run.
  (func (export "step") (param $address i32) (param $head i32)
    (param $first i32) (param $second i32) (result i64)
    (local $a i32) (local $b i32) (local $c i32) (local $fits i32)
    (local $handle i32) (local $passed i32)
    (local.set $fits (i32.eqz (call $parse (local.get $address) (local.get $head) (i32.const 48))))
    (local.set $a (i32.load (i32.const 48)))
    (local.set $head (i32.add (local.get $address) (local.get $head)))
    (i32.store (i32.const 52) (local.tee $b (call $text (local.get $head) (local.get $first))))
    (local.set $head (i32.add (local.get $head) (local.get $first)))
    (i32.store (i32.const 56) (local.tee $c (call $text (local.get $head) (local.get $second))))
    (if (i32.ne (local.get $address) (i32.const 256)) (then (call $free (local.get $address)
      (i32.sub (i32.add (local.get $head) (local.get $second)) (local.get $address)))))

    (local.set $fits (select (local.get $fits) (i32.const 0) (local.get $b)))
    (if (local.tee $fits (select (local.get $fits) (i32.const 0) (local.get $c)))
      (then (local.set $handle (call $call (i32.const 24) (i32.const 3)))))
    (call $release (local.get $a))
    (if (local.get $first) (then (call $release (local.get $b))))
    (if (local.get $second) (then (call $release (local.get $c))))

    (if (i32.eqz (local.get $fits)) (then (return (i64.const 1))))
    (if (i32.eqz (local.get $handle)) (then (return (i64.const -1))))
    ;; A handle starts with its value, and a boolean's low word is 0 or 1.
    (local.set $passed (i32.load (local.get $handle)))
    (call $release (local.get $handle))
    (if (i32.and (i32.eqz (call $run_jobs)) (local.get $passed)) (then (return (i64.const 0))))
    (call $reply (call $call (i32.const 28) (i32.const 0))))

  ;; Run guest/boot.js, and give its verdict as a `$reply`.
  (func (export "boot") (param $address i32) (param $length i32) (result i64) (local $exports i32)
    (i32.store (i32.const 156) (i32.const 1))
    (i32.store (i32.const 36) (call $new_undefined))
    (call $adjust_engine (i32.load offset=16 (i32.load (i32.const 36))))
    (drop (call $eval (local.get $address) (local.get $length) (i32.const 16)))
    (call $free (local.get $address) (local.get $length))
    (i32.store (i32.const 256) (i32.const 0x6b7572)) ;; The host functions' names: "r", "u", "k".
    (i32.store (i32.const 48) (call $new_function (i32.const 256) (i32.const 1)))
    (i32.store (i32.const 52) (call $new_function (i32.const 257) (i32.const 1)))
    (i32.store (i32.const 56) (call $new_function (i32.const 258) (i32.const 1)))
    (local.set $exports (call $call (i32.const 16) (i32.const 3)))
    (call $release (i32.load (i32.const 16)))
    (drop (call $get_index (local.get $exports) (i32.const 0) (i32.const 16)))
    (drop (call $get_index (local.get $exports) (i32.const 1) (i32.const 20)))
    (drop (call $run_jobs))
    (drop (call $get_index (local.get $exports) (i32.const 2) (i32.const 24)))
    (drop (call $get_index (local.get $exports) (i32.const 3) (i32.const 28)))
    (drop (call $get_index (local.get $exports) (i32.const 4) (i32.const 32)))
    (drop (call $get_index (local.get $exports) (i32.const 5) (i32.const 40)))
    (call $collect)
    (call $fill_gaps)
    ;; Room in the heap, so that a small mod never grows its memory: a grown one is not reused.
    (call $free (call $alloc (i32.const 0x100000)) (i32.const 0x100000))
    (call $expect_garbage (i32.load offset=16 (i32.load (i32.const 36))))
    (call $reply (i32.load (i32.const 40))))

  ;; Set fields of JSRuntime for which this build has no export. The offsets hold for the one
  ;; binary whose hash image.py checks, and runtime.py tests their effects at each start.
  (func $adjust_engine (param $runtime i32)
    ;; mf.js_malloc_usable_size: as built it says 0, so large garbage never starts a collection.
    (i32.store offset=16 (local.get $runtime) (i32.const 609))
    ;; malloc_state.malloc_size: blocks counted as 0 until now must not take it below zero.
    (i32.store offset=24 (local.get $runtime) (i32.const 0x40000))
    ;; stack_limit: as built it is 0, and deep recursion traps instead of throwing.
    (i32.store offset=136 (local.get $runtime) (i32.const 0x80000))
    ;; interrupt_handler: epochs do that job.
    (i32.store offset=160 (local.get $runtime) (i32.const 0))
    ;; host_promise_rejection_tracker
    (i32.store offset=180 (local.get $runtime) (i32.const 610)))

  ;; A collection writes to every object, and so unshares the image. Put off the first
  ;; (malloc_gc_threshold) until there is 512 KiB to look through.
  (func $expect_garbage (param $runtime i32)
    (i32.store offset=116 (local.get $runtime)
      (i32.add (i32.load offset=24 (local.get $runtime)) (i32.const 0x80000))))

  ;; Use up the gaps that booting left in the heap. An instance's own blocks then lie together,
  ;; on a few pages, instead of each unsharing a page of the image.
  (func $fill_gaps (local $end i32)
    (local.set $end (i32.shl (memory.size) (i32.const 16)))
    (loop $more (br_if $more (i32.lt_u (call $alloc (i32.const 8)) (local.get $end)))))

  ;; dlmalloc keeps a block's size, with flags in the low bits, in the word before it.
  (func $block_size (param $block i32) (result i32)
    (if (i32.eqz (local.get $block)) (then (return (i32.const 0))))
    (i32.sub (i32.and (i32.load (i32.sub (local.get $block) (i32.const 4))) (i32.const -8))
      (i32.const 4)))

  (func $track_rejection
    (param i32) (param $promise i64) (param $reason i64) (param $handled i32) (param i32)
    (i32.store (i32.const 48) (call $borrow (i32.const 64) (local.get $promise)))
    (i32.store (i32.const 52) (call $borrow (i32.const 88) (local.get $reason)))
    (i32.store (i32.const 56)
      (call $borrow (i32.const 112) (i64.extend_i32_u (local.get $handled))))
    (call $release (call $call (i32.const 32) (i32.const 3))))

  ;; Dress a raw value as a handle, which nobody may release.
  (func $borrow (param $handle i32) (param $value i64) (result i32)
    (memory.copy (local.get $handle) (i32.load (i32.const 36)) (i32.const 24))
    (i64.store (local.get $handle) (local.get $value))
    (local.get $handle))

  (func $host_function (param $name i32) (param i32 i32 i32) (param $arguments i32) (result i32)
    (if (i32.eq (i32.load8_u (local.get $name)) (i32.const 0x6b)) (then (return
      (call $kernel (local.get $arguments)))))
    (if (result i32) (i32.eq (i32.load8_u (local.get $name)) (i32.const 0x72))
      (then (call $random_bytes (i32.load (local.get $arguments))))
      (else (call $utf8_bytes (i32.load (local.get $arguments))))))

  (func $utf8_bytes (param $text i32) (result i32)
    (if (call $get_string (local.get $text)) (then (return (i32.const -1))))
    (call $integer (call $text_length))
    (call $free_text))

  ;; Run one of guest/kernels.js. A handle starts with a small integer's value, or with a string's
  ;; address.
  (func $kernel (param $arguments i32) (result i32)
    (local $which i32) (local $data i32) (local $at i32) (local $length i32)
    (local.set $which (i32.load (i32.load (local.get $arguments))))
    (local.set $data (i32.load offset=4 (local.get $arguments)))
    (if (i32.eq (local.get $which) (i32.const 4)) (then (return (call $integer
      (call $scan (call $units (local.get $data))
        (call $units (i32.load offset=8 (local.get $arguments))) (drop) (drop)
        (i32.load (i32.load offset=12 (local.get $arguments))))))))
    (if (i32.eq (local.get $which) (i32.const 3))
      (then (return (call $integer (i32.load (local.get $data))))))
    (if (i32.eq (local.get $which) (i32.const 1)) (then
      (call $trigrams (call $units (local.get $data)))
      (drop (call $new_bytes (i32.const 256) (i32.const 0x8000) (i32.const 40)))
      (return (i32.load (i32.const 40)))))
    (if (if (result i32) (local.get $which)
        (then (call $get_bytes (local.get $data)))
        (else (call $get_string (local.get $data))))
      (then (return (i32.const -1))))
    (local.set $at (call $text_address))
    (local.set $length (call $text_length))
    (if (local.get $which) (then
      (call $sha256 (local.get $at) (i32.add (local.get $at) (local.get $length)))
      (local.set $length (i32.const 32))))
    (drop (call $new_bytes (local.get $at) (local.get $length) (i32.const 40)))
    (call $free_text)
    (i32.load (i32.const 40)))

  (func $integer (param i32) (result i32)
    (call $new_number (i64.reinterpret_f64 (f64.convert_i32_s (local.get 0)))))

  ;; Where a flat string's code units start and end, and the bytes of each. A JSString has its
  ;; length and width at 4, its kind at 8, and from 28 on its units or, if it is a slice of another,
  ;; that string and an offset.
  (func $units (param $handle i32) (result i32 i32 i32)
    (local $string i32) (local $at i32) (local $is_wide i32)
    (if (i32.ne (i32.load offset=4 (local.get $handle)) (i32.const -7)) (then (unreachable)))
    (local.set $string (i32.load (local.get $handle)))
    (local.set $is_wide (i32.shr_u (i32.load offset=4 (local.get $string)) (i32.const 31)))
    (local.tee $at (i32.add (i32.const 28)
      (if (result i32) (i32.and (i32.load offset=8 (local.get $string)) (i32.const 0x30000000))
        (then (i32.add (i32.load offset=28 (local.get $string)) (i32.load offset=32 (local.get $string))))
        (else (local.get $string)))))
    (i32.add (local.get $at) (i32.shl
      (i32.and (i32.load offset=4 (local.get $string)) (i32.const 0x7fffffff)) (local.get $is_wide)))
    (i32.add (local.get $is_wide) (i32.const 1)))

  ;; Set a bit in the inbox for each run of three units. Six bits of each count, none its case.
  (func $trigrams (param $at i32) (param $end i32) (param $width i32)
    (local $byte i32) (local $bits i32)
    (memory.fill (i32.const 256) (i32.const 0) (i32.const 0x8000))
    (loop $more (if (i32.lt_u (local.get $at) (local.get $end)) (then
      (local.set $byte (i32.load8_u (local.get $at)))
      (local.set $bits (i32.and (i32.const 0x3ffff) (i32.or (i32.shl (local.get $bits) (i32.const 6))
        (i32.or (i32.and (local.get $byte) (i32.const 31))
          (i32.and (i32.shr_u (local.get $byte) (i32.const 1)) (i32.const 32))))))
      (i32.store8 offset=256 (local.tee $byte (i32.shr_u (local.get $bits) (i32.const 3)))
        (i32.or (i32.load8_u offset=256 (local.get $byte))
          (i32.shl (i32.const 1) (i32.and (local.get $bits) (i32.const 7)))))
      (local.set $at (i32.add (local.get $at) (local.get $width)))
      (br $more)))))

  ;; The first index from `$from` on at which the automaton may accept, or -1. All starts are tried
  ;; together, and then, where one of them got through, one by one.
  (func $scan (param $start i32) (param $end i32) (param $width i32) (param $automaton i32)
    (param $from i32) (result i32) (local $at i32) (local $stop i32)
    (local.set $at (i32.add (local.get $start) (i32.mul (local.get $from) (local.get $width))))
    (loop $together (if (local.tee $at (call $run (local.get $at) (local.get $end) (local.get $width)
        (local.get $automaton) (i64.load (local.get $automaton))))
      (then
        (local.set $stop (i32.add (local.get $at) (i32.const 256)))
        (loop $each
          (if (call $run (local.get $at) (local.get $end) (local.get $width) (local.get $automaton) (i64.const 0))
            (then (return (i32.div_u (i32.sub (local.get $at) (local.get $start)) (local.get $width)))))
          (br_if $each (i32.lt_u (local.tee $at (i32.add (local.get $at) (local.get $width))) (local.get $stop))))
        (br $together))))
    (i32.const -1))

  ;; Run an automaton of guest/globals/long-texts-2-automata.js, with a bit for each live state.
  ;; `$restart` is made live after each unit. Gives 0 if the text or the states run out. Otherwise
  ;; one accepted, or some stayed live for 256 bytes, and it gives the last place where none was.
  (func $run (param $at i32) (param $end i32) (param $width i32) (param $automaton i32)
    (param $restart i64) (result i32)
    (local $live i64) (local $next i64) (local $rare i64) (local $unit i32) (local $mask i32) (local $quiet i32)
    (local.set $next (i64.load (local.get $automaton)))
    (local.set $mask (select (i32.const 0xff) (i32.const 0xffff) (i32.eq (local.get $width) (i32.const 1))))
    (local.set $quiet (local.get $at))
    (loop $more (if (i32.lt_u (local.get $at) (local.get $end)) (then
      (local.set $unit (i32.and (i32.load16_u (local.get $at)) (local.get $mask)))
      (local.set $live (i64.and (local.get $next) (i64.load offset=560 (i32.add (local.get $automaton)
        (i32.shl (select (local.get $unit) (i32.const 128) (i32.lt_u (local.get $unit) (i32.const 128)))
          (i32.const 3))))))
      (local.set $at (i32.add (local.get $at) (local.get $width)))
      (local.set $quiet (select (local.get $at) (local.get $quiet) (i64.eqz (local.get $live))))
      (local.set $next (i64.or
        (i64.or (local.get $restart) (i64.and (local.get $live) (i64.load offset=16 (local.get $automaton))))
        (i64.or
          (i64.shl (i64.and (local.get $live) (i64.load offset=24 (local.get $automaton))) (i64.const 1))
          (i64.shl (i64.and (local.get $live) (i64.load offset=32 (local.get $automaton))) (i64.const 2)))))
      (if (i32.gt_u (i32.sub (local.get $at) (local.get $quiet)) (i32.const 256))
        (then (return (local.get $quiet))))
      (if (i64.ne (i64.const 0)
          (local.tee $rare (i64.and (local.get $live) (i64.load offset=40 (local.get $automaton)))))
        (then
          (if (i64.ne (i64.const 0) (i64.and (local.get $live) (i64.load offset=8 (local.get $automaton))))
            (then (return (local.get $quiet))))
          (loop $each
            (local.set $next (i64.or (local.get $next) (i64.load offset=48 (i32.add (local.get $automaton)
              (i32.shl (i32.wrap_i64 (i64.ctz (local.get $rare))) (i32.const 3))))))
            (br_if $each (i64.ne (i64.const 0)
              (local.tee $rare (i64.and (local.get $rare) (i64.sub (local.get $rare) (i64.const 1)))))))))
      (br_if $more (i64.ne (local.get $next) (i64.const 0))))))
    (i32.const 0))

  ;; At `$state` lie 8 words of state, 64 round constants, and from 288 on whole blocks of the
  ;; message. The schedule of each block is worked out in the inbox, from 256 on.
  (func $sha256 (param $state i32) (param $end i32) (local $block i32) (local $i i32) (local $x i32)
    (local $a i32) (local $b i32) (local $c i32) (local $d i32)
    (local $e i32) (local $f i32) (local $g i32) (local $h i32)
    (local.set $block (i32.add (local.get $state) (i32.const 288)))
    (loop $blocks
      (local.set $a (i32.load (local.get $state)))
      (local.set $b (i32.load offset=4 (local.get $state)))
      (local.set $c (i32.load offset=8 (local.get $state)))
      (local.set $d (i32.load offset=12 (local.get $state)))
      (local.set $e (i32.load offset=16 (local.get $state)))
      (local.set $f (i32.load offset=20 (local.get $state)))
      (local.set $g (i32.load offset=24 (local.get $state)))
      (local.set $h (i32.load offset=28 (local.get $state)))
      (local.set $i (i32.const 0))
      (loop $rounds
        (i32.store offset=256 (local.get $i) (local.tee $x
          (if (result i32) (i32.lt_u (local.get $i) (i32.const 64))
            (then (call $big_endian (i32.load (i32.add (local.get $block) (local.get $i)))))
            (else (call $scheduled (local.get $i))))))
        (local.set $x (i32.add (i32.add (local.get $x) (local.get $h))
          (i32.add (i32.load offset=32 (i32.add (local.get $state) (local.get $i)))
            (i32.add (i32.xor (i32.rotr (local.get $e) (i32.const 6)) (i32.xor
                (i32.rotr (local.get $e) (i32.const 11)) (i32.rotr (local.get $e) (i32.const 25))))
              (i32.xor (local.get $g)
                (i32.and (local.get $e) (i32.xor (local.get $f) (local.get $g))))))))
        (local.set $h (local.get $g)) (local.set $g (local.get $f)) (local.set $f (local.get $e))
        (local.set $e (i32.add (local.get $d) (local.get $x)))
        (local.set $d (local.get $c)) (local.set $c (local.get $b)) (local.set $b (local.get $a))
        (local.set $a (i32.add (local.get $x)
          (i32.add (i32.xor (i32.rotr (local.get $b) (i32.const 2)) (i32.xor
              (i32.rotr (local.get $b) (i32.const 13)) (i32.rotr (local.get $b) (i32.const 22))))
            (i32.xor (i32.and (local.get $b) (local.get $c))
              (i32.and (local.get $d) (i32.xor (local.get $b) (local.get $c)))))))
        (br_if $rounds
          (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 4))) (i32.const 256))))
      (call $add_to (local.get $state) (i32.const 0) (local.get $a))
      (call $add_to (local.get $state) (i32.const 4) (local.get $b))
      (call $add_to (local.get $state) (i32.const 8) (local.get $c))
      (call $add_to (local.get $state) (i32.const 12) (local.get $d))
      (call $add_to (local.get $state) (i32.const 16) (local.get $e))
      (call $add_to (local.get $state) (i32.const 20) (local.get $f))
      (call $add_to (local.get $state) (i32.const 24) (local.get $g))
      (call $add_to (local.get $state) (i32.const 28) (local.get $h))
      (br_if $blocks
        (i32.lt_u (local.tee $block (i32.add (local.get $block) (i32.const 64))) (local.get $end)))))

  ;; The word of the schedule at `$i`, from those 16, 15, 7 and 2 words before it.
  (func $scheduled (param $i i32) (result i32) (local $x i32) (local $y i32)
    (local.set $x (i32.load offset=196 (local.get $i)))
    (local.set $y (i32.load offset=248 (local.get $i)))
    (i32.add (i32.add (i32.load offset=192 (local.get $i)) (i32.load offset=228 (local.get $i)))
      (i32.add
        (i32.xor (i32.shr_u (local.get $x) (i32.const 3))
          (i32.xor (i32.rotr (local.get $x) (i32.const 7)) (i32.rotr (local.get $x) (i32.const 18))))
        (i32.xor (i32.shr_u (local.get $y) (i32.const 10))
          (i32.xor (i32.rotr (local.get $y) (i32.const 17)) (i32.rotr (local.get $y) (i32.const 19)))))))

  (func $big_endian (param $x i32) (result i32)
    (i32.or (i32.and (i32.rotl (local.get $x) (i32.const 8)) (i32.const 0x00ff00ff))
      (i32.and (i32.rotr (local.get $x) (i32.const 8)) (i32.const 0xff00ff00))))

  (func $add_to (param $at i32) (param $offset i32) (param $x i32)
    (i32.store (local.tee $at (i32.add (local.get $at) (local.get $offset)))
      (i32.add (i32.load (local.get $at)) (local.get $x))))

  ;; A count from 1 to 65,280 gives that many bytes.
  (func $random_bytes (param $number i32) (result i32) (local $count i32)
    (drop (call $get_number (local.get $number) (i32.const 40)))
    (local.set $count (i32.trunc_f64_u (f64.load (i32.const 40))))
    (if (i32.gt_u (local.get $count) (i32.const 65280)) (then (return (i32.const -1))))
    (call $count_draw)
    (if (call $random_get (i32.const 256) (local.get $count)) (then (unreachable)))
    (drop (call $new_bytes (i32.const 256) (local.get $count) (i32.const 40)))
    (i32.load (i32.const 40)))

  ;; Clock 1 is the monotonic one. It stands at 0 while booting, so the image holds no reading.
  (func $clock (param $id i32) (param $precision i64) (param $out i32) (result i32)
    ;; The runtime reads the monotonic clock in every step. See `elapsed` in guest/realm.js.
    (if (i32.ne (local.get $id) (i32.const 1)) (then (call $count_draw)))
    (call $clock_time_get (local.get $id) (local.get $precision) (local.get $out))
    (if (i32.eq (local.get $id) (i32.const 1))
      (then (i64.store (local.get $out) (select
        (i64.const 0)
        (i64.add (i64.load (local.get $out)) (i64.load (i32.const 144)))
        (i32.load (i32.const 156)))))
      (else (if (i64.ne (i64.load (i32.const 160)) (i64.const 0))
        (then (i64.store (local.get $out)
          (i64.mul (i64.sub (i64.load (i32.const 160)) (i64.const 1)) (i64.const 1000))))))))

  (func $count_draw
    (i32.store (i32.const 152) (i32.add (i32.load (i32.const 152)) (i32.const 1))))

  (func $resolve_module (param i32 i32 i32 i32) (param $length_out i32) (result i32)
    (call $hand_over (local.get $length_out) (call $apply (i32.const 16)
      (call $new_string (local.get 0) (local.get 1))
      (call $new_string (local.get 2) (local.get 3)))))

  (func $load_module (param i32 i32) (param $length_out i32) (result i32)
    (call $hand_over (local.get $length_out) (call $apply (i32.const 20)
      (call $new_string (local.get 0) (local.get 1)) (i32.const 0))))

  ;; Copy a string to a block that the module loader frees. 0 refuses the import.
  (func $hand_over (param $length_out i32) (param $handle i32) (result i32) (local $block i32)
    (if (i32.eqz (call $take_text (local.get $handle))) (then (return (i32.const 0))))
    (if (local.tee $block (call $alloc (call $text_length)))
      (then (memory.copy (local.get $block) (call $text_address) (call $text_length))))
    (i32.store (local.get $length_out) (call $text_length))
    (local.get $block)))
