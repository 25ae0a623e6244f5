;; The inner loop of patches.py. Its memory holds two buffers of 512 KiB, then a flag for each page.
(module
  (memory (export "memory") 17 17)

  ;; XOR the second buffer into the first. A page's flag is then 1 unless it is all zeros.
  (func (export "xor") (param $length i32) (param $page i32)
    (local $at i32) (local $end i32) (local $flag i32) (local $any i64) (local $word i64)
    (loop $pages
      (local.set $end (i32.add (local.get $at) (local.get $page)))
      (local.set $any (i64.const 0))
      (loop $words
        (i64.store (local.get $at) (local.tee $word
          (i64.xor (i64.load (local.get $at)) (i64.load offset=0x80000 (local.get $at)))))
        (local.set $any (i64.or (local.get $any) (local.get $word)))
        (i64.store offset=8 (local.get $at) (local.tee $word
          (i64.xor (i64.load offset=8 (local.get $at)) (i64.load offset=0x80008 (local.get $at)))))
        (local.set $any (i64.or (local.get $any) (local.get $word)))
        (br_if $words
          (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 16))) (local.get $end))))
      (i32.store8 offset=0x100000 (local.get $flag) (i64.ne (local.get $any) (i64.const 0)))
      (local.set $flag (i32.add (local.get $flag) (i32.const 1)))
      (br_if $pages (i32.lt_u (local.get $at) (local.get $length))))))
