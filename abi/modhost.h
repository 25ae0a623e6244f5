/* modhost.h: write a mod in C. It works with or without libc. Include it in one source file.
 *
 *     MH_HOOK(no_rm, "tool.call", {"tool": "Bash"}) {
 *         if (mh_contains(mh_get(e, "command"), "rm -rf")) mh_deny(run, "Not that.");
 *         else mh_pass(run);
 *     }
 *
 * In modhost's manual, compiled-mods.md lists the functions and has the build command. */
#ifndef MODHOST_H
#define MODHOST_H

#include <stddef.h>
#include <stdint.h>

/* One msgpack value. Size 0 means absent, and every reader accepts that. A value lasts until the
 * hook or continuation returns, except `e`, `context` and what mh_keep gives. */
typedef struct { const uint8_t *bytes; size_t size; } mh_value;
typedef struct { const char *chars; size_t size; } mh_text; /* UTF-8, with no NUL at the end */
typedef struct { const char *key; mh_value value; } mh_field;

typedef struct mh_run mh_run;
typedef void mh_hook(mh_run *run, mh_value e);
typedef void mh_then(mh_run *run, mh_value e, mh_value result);

/* One invocation of a hook. It ends when it answers. */
struct mh_run {
    mh_value context;   /* {event, origin, budgetMs}; a catch handler's adds {error, called} */
    mh_value trace;     /* in a continuation of `next`, if the mod declares readsTrace */
    mh_then *on_reject; /* gets {name, message, code?}; if unset, a rejection fails the hook */
    mh_value saved;     /* these two are yours, to carry into continuations */
    intptr_t data;

    uint64_t id_;
    mh_value e_;
    struct mh__wait *waits_;
    struct mh__block *kept_;
    mh_run *chain_;
    int answered_;
};

#define MH__API static inline __attribute__((unused, no_builtin))

/* ---- Declaring: each macro adds a line of JSON to the module's "modhost" section ---- */

#define MH__QUOTE(literal) #literal
#define MH__TEXT(literal) ".ascii " MH__QUOTE(literal) "\n"
#define MH__LINE(texts) __asm__(".section .custom_section.modhost,\"\",@\n" texts MH__TEXT("\n"))
#define MH__HOOK(hook, handler, texts)                                                    \
    MH__LINE(MH__TEXT("{\"hooks\":[{\"pattern\":") texts MH__TEXT("}]}"));                \
    static mh_hook hook;                                                                  \
    __attribute__((constructor)) static void mh__add_##hook(void) { mh__add(hook, handler); } \
    MH_HANDLER(hook)

/* MH_DECLARE({"kind": "observer", "calls": ["store.set"]}); */
#define MH_DECLARE(...) MH__LINE(MH__TEXT(#__VA_ARGS__))
/* MH_HOOK(name, "pattern", optional matcher as JSON) { body, which sees `run` and `e` } */
#define MH_HOOK(hook, pattern, ...) \
    MH__HOOK(hook, NULL,            \
             MH__TEXT(#pattern) __VA_OPT__(MH__TEXT(",\"matcher\":") MH__TEXT(#__VA_ARGS__)))
/* The same, with an MH_HANDLER, defined above it, that answers if the hook fails. */
#define MH_HOOK_CATCH(hook, handler, pattern, ...)                                        \
    MH__HOOK(hook, handler,                                                               \
             MH__TEXT(#pattern) MH__TEXT(",\"catches\":true")                             \
                 __VA_OPT__(MH__TEXT(",\"matcher\":") MH__TEXT(#__VA_ARGS__)))
#define MH_HANDLER(name) static void name(mh_run *run, __attribute__((unused)) mh_value e)
/* A continuation: MH_THEN(name) { body, which sees `run`, `e` and `result` } */
#define MH_THEN(name)                                                 \
    static void name(mh_run *run, __attribute__((unused)) mh_value e, \
                     __attribute__((unused)) mh_value result)

MH_DECLARE({"abi": 1});

/* ---- Memory ---- */

typedef struct mh__block { size_t size; struct mh__block *next; } mh__block;
enum { MH__GRAIN = 16, MH__SMALL = 512, MH__PAGE = 65536 };
static mh__block *mh__small[MH__SMALL / MH__GRAIN + 1]; /* free blocks, by size */
static mh__block *mh__large;                            /* free blocks, by address */
static mh__block *mh__scratch;                          /* freed at the start of the next step */

MH__API void mh__merge(mh__block *block) {
    if (block && (uint8_t *)block + block->size == (uint8_t *)block->next) {
        block->size += block->next->size;
        block->next = block->next->next;
    }
}

MH__API void mh_free(void *pointer) {
    if (!pointer) return;
    mh__block *block = (mh__block *)pointer - 1, *before = NULL, **link = &mh__large;
    if (block->size <= MH__SMALL) {
        block->next = mh__small[block->size / MH__GRAIN];
        mh__small[block->size / MH__GRAIN] = block;
        return;
    }
    while (*link && *link < block) before = *link, link = &before->next;
    block->next = *link;
    *link = block;
    mh__merge(block);
    mh__merge(before);
}

/* Aligned to 8 bytes and not zeroed. NULL when the mod's memory is used up. */
MH__API void *mh_alloc(size_t size) {
    if (size > SIZE_MAX / 2) return NULL;
    size = (size + sizeof(mh__block) + MH__GRAIN - 1) / MH__GRAIN * MH__GRAIN;
    if (size <= MH__SMALL && mh__small[size / MH__GRAIN]) {
        mh__block *block = mh__small[size / MH__GRAIN];
        mh__small[size / MH__GRAIN] = block->next;
        return block + 1;
    }
    for (;;) {
        for (mh__block **link = &mh__large, *block; (block = *link); link = &block->next) {
            if (block->size < size) continue;
            *link = block->next;
            if (block->size > size) {
                mh__block *rest = (mh__block *)((uint8_t *)block + size);
                *rest = (mh__block){block->size - size, block->next};
                *link = rest;
            }
            block->size = size;
            return block + 1;
        }
        size_t pages = size / MH__PAGE + 1, first = __builtin_wasm_memory_grow(0, pages);
        if (first == SIZE_MAX) return NULL;
        mh__block *fresh = (mh__block *)(first * MH__PAGE);
        fresh->size = pages * MH__PAGE;
        mh_free(fresh + 1);
    }
}

#ifdef __wasi__
#include <stdlib.h>
/* An older libc takes all the memory that there is at its first malloc, so that comes first. */
__attribute__((constructor(101))) static void mh__start_libc_heap(void) {
    void *volatile block = malloc(1);
    free(block);
}
#endif

/* Allocate or trap. With an `owner`, the block joins that list and is freed with it. */
MH__API void *mh__take(size_t size, mh__block **owner) {
    mh__block *pointer = mh_alloc(size);
    if (!pointer) __builtin_trap();
    if (owner) pointer[-1].next = *owner, *owner = pointer - 1;
    return pointer;
}

MH__API void mh__release(mh__block **owner) {
    for (mh__block *block; (block = *owner); mh_free(block + 1)) *owner = block->next;
}

MH__API uint8_t *mh__copy(uint8_t *to, const void *from, size_t size) {
    const uint8_t *source = from;
    if (size > 32) __builtin_memcpy(to, from, size); /* `memory.copy` is a call into the engine. */
    else for (size_t i = 0; i < size; i++) to[i] = source[i];
    return to + size;
}

MH__API mh_value mh__clone(mh_value value, mh__block **owner) {
    uint8_t *bytes = mh__take(value.size, owner);
    mh__copy(bytes, value.bytes, value.size);
    return (mh_value){bytes, value.size};
}

/* A copy that lasts as long as the run. */
MH__API mh_value mh_keep(mh_run *run, mh_value value) { return mh__clone(value, &run->kept_); }

/* ---- Reading values ---- */

typedef enum { MH_ABSENT, MH_NULL, MH_BOOL, MH_INT, MH_FLOAT, MH_STRING, MH_ARRAY, MH_OBJECT } mh_type;
typedef struct { mh_type type; uint64_t number; const uint8_t *rest; } mh__head;

MH__API mh__head mh__wide(mh_type type, const uint8_t *at, int width, int is_signed) {
    uint64_t number = is_signed && at[1] >> 7 ? UINT64_MAX : 0;
    for (int i = 1; i <= width; i++) number = number << 8 | at[i];
    return (mh__head){type, number, at + 1 + width};
}

MH__API mh__head mh__read(const uint8_t *at) {
    uint8_t tag = *at;
    if (tag < 0x80 || tag >= 0xe0) return (mh__head){MH_INT, (uint64_t)(int8_t)tag, at + 1};
    if (tag < 0xa0) return (mh__head){tag < 0x90 ? MH_OBJECT : MH_ARRAY, tag & 15, at + 1};
    if (tag < 0xc0) return (mh__head){MH_STRING, tag & 31, at + 1};
    if (tag < 0xc4) return (mh__head){tag == 0xc0 ? MH_NULL : MH_BOOL, tag & 1, at + 1};
    if (tag == 0xcb) return mh__wide(MH_FLOAT, at, 8, 0);
    if (tag < 0xd4) return mh__wide(MH_INT, at, 1 << (tag & 3), tag >= 0xd0);
    if (tag < 0xdc) return mh__wide(MH_STRING, at, 1 << (tag - 0xd9), 0);
    return mh__wide(tag < 0xde ? MH_ARRAY : MH_OBJECT, at, 2 << (tag & 1), 0);
}

MH__API mh__head mh__open(mh_value value) {
    return value.size ? mh__read(value.bytes) : (mh__head){MH_ABSENT, 0, NULL};
}

/* The whole value at `*at`, which moves past it. */
MH__API mh_value mh__pop(const uint8_t **at) {
    const uint8_t *start = *at, *end = start;
    for (size_t left = 1; left; left--) {
        mh__head head = mh__read(end);
        end = head.rest + (head.type == MH_STRING ? head.number : 0);
        if (head.type >= MH_ARRAY) left += head.number << (head.type == MH_OBJECT);
    }
    *at = end;
    return (mh_value){start, (size_t)(end - start)};
}

MH__API size_t mh__length(const char *string) {
    size_t size = 0;
    while (string[size]) size++;
    return size;
}

MH__API int mh__starts(mh_text text, size_t at, const char *prefix) {
    for (; *prefix; prefix++, at++)
        if (at == text.size || text.chars[at] != *prefix) return 0;
    return 1;
}

MH__API mh_type mh_type_of(mh_value value) { return mh__open(value).type; }

/* Each of these gives false, 0 or "" for a value of another type. */
MH__API int mh_as_bool(mh_value value) { return value.size && *value.bytes == 0xc3; }
MH__API double mh_as_float(mh_value value) {
    mh__head head = mh__open(value);
    union { uint64_t bits; double number; } cast = {head.number};
    return head.type == MH_FLOAT ? cast.number : head.type == MH_INT ? (double)(int64_t)head.number : 0;
}
/* Any number, without its fraction. Reading 500.0 as 0 would take it past a check of its size. */
MH__API int64_t mh_as_int(mh_value value) {
    mh__head head = mh__open(value);
    if (head.type == MH_INT) return (int64_t)head.number;
    double number = mh_as_float(value);
    return number >= 0x1p63 ? INT64_MAX : number <= -0x1p63 ? INT64_MIN : (int64_t)number;
}
MH__API mh_text mh_as_text(mh_value value) {
    mh__head head = mh__open(value);
    return head.type == MH_STRING ? (mh_text){(const char *)head.rest, head.number} : (mh_text){"", 0};
}
MH__API int mh_equals(mh_value value, const char *string) {
    mh_text text = mh_as_text(value);
    return mh_type_of(value) == MH_STRING && text.size == mh__length(string) &&
           mh__starts(text, 0, string);
}
MH__API int mh_contains(mh_value value, const char *part) {
    mh_text text = mh_as_text(value);
    for (size_t at = 0; at < text.size; at++)
        if (mh__starts(text, at, part)) return 1;
    return 0;
}

/* for (mh_items it = mh_each(list_or_object); mh_more(&it);) use(it.key, it.value); */
typedef struct { mh_value key, value; mh__head head_; } mh_items;
MH__API mh_items mh_each(mh_value value) { return (mh_items){.head_ = mh__open(value)}; }
MH__API int mh_more(mh_items *it) {
    if (it->head_.type < MH_ARRAY || !it->head_.number) return 0;
    it->head_.number--;
    if (it->head_.type == MH_OBJECT) it->key = mh__pop(&it->head_.rest);
    it->value = mh__pop(&it->head_.rest);
    return 1;
}
MH__API size_t mh_count(mh_value value) {
    mh__head head = mh__open(value);
    return head.type >= MH_ARRAY ? head.number : 0;
}
MH__API mh_value mh_get(mh_value object, const char *key) {
    for (mh_items it = mh_each(object); mh_more(&it);)
        if (mh_equals(it.key, key)) return it.value;
    return (mh_value){0};
}
MH__API mh_value mh_at(mh_value list, size_t index) {
    for (mh_items it = mh_each(list); mh_more(&it);)
        if (!index--) return it.value;
    return (mh_value){0};
}

/* ---- Making values. An absent one inside a list or an object becomes null ---- */

enum { MH__HEAD = 5 };

MH__API uint8_t *mh__put(uint8_t *to, uint8_t tag, uint64_t number, int width) {
    for (*to++ = tag; width--;) *to++ = (uint8_t)(number >> 8 * width);
    return to;
}
MH__API mh_value mh__start(uint8_t tag, uint64_t number, int width, size_t room, uint8_t **rest) {
    uint8_t *bytes = mh__take(1 + width + room, &mh__scratch), *end = mh__put(bytes, tag, number, width);
    if (rest) *rest = end;
    return (mh_value){bytes, 1 + width + room};
}

MH__API mh_value mh_null(void) { return (mh_value){(const uint8_t *)"\xc0", 1}; }
MH__API mh_value mh__or_null(mh_value value) { return value.size ? value : mh_null(); }
MH__API uint8_t *mh__append(uint8_t *to, mh_value value) {
    value = mh__or_null(value);
    return mh__copy(to, value.bytes, value.size);
}
MH__API mh_value mh_bool(int on) { return (mh_value){(const uint8_t *)(on ? "\xc3" : "\xc2"), 1}; }
MH__API mh_value mh_int(int64_t number) { return mh__start(0xd3, (uint64_t)number, 8, 0, NULL); }
MH__API mh_value mh_float(double number) {
    union { double number; uint64_t bits; } cast = {number};
    return mh__start(0xcb, cast.bits, 8, 0, NULL);
}
MH__API mh_value mh__join(mh_text first, mh_text second) {
    uint8_t *to;
    mh_value value = mh__start(0xdb, first.size + second.size, 4, first.size + second.size, &to);
    mh__copy(mh__copy(to, first.chars, first.size), second.chars, second.size);
    return value;
}
MH__API mh_value mh_from_text(mh_text text) { return mh__join(text, (mh_text){"", 0}); }
MH__API mh_value mh_str(const char *chars) { return mh_from_text((mh_text){chars, mh__length(chars)}); }
MH__API mh_value mh_concat(mh_value a, mh_value b) { return mh__join(mh_as_text(a), mh_as_text(b)); }

MH__API mh_value mh_list(const mh_value *items, size_t count) {
    size_t room = 0;
    uint8_t *to;
    for (size_t i = 0; i < count; i++) room += mh__or_null(items[i]).size;
    mh_value list = mh__start(0xdd, count, 4, room, &to);
    for (size_t i = 0; i < count; i++) to = mh__append(to, items[i]);
    return list;
}
MH__API mh_value mh_object(const mh_field *fields, size_t count) {
    size_t room = 0;
    uint8_t *to;
    for (size_t i = 0; i < count; i++)
        room += MH__HEAD + mh__length(fields[i].key) + mh__or_null(fields[i].value).size;
    mh_value object = mh__start(0xdf, count, 4, room, &to);
    for (size_t i = 0; i < count; i++)
        to = mh__append(mh__append(to, mh_str(fields[i].key)), fields[i].value);
    return object;
}
#define MH__ARRAY(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define MH_LIST(...) mh_list(MH__ARRAY(mh_value, __VA_ARGS__))  /* MH_LIST(mh_int(1), e) */
#define MH_MAP(...) mh_object(MH__ARRAY(mh_field, __VA_ARGS__)) /* MH_MAP({"a", mh_int(1)}) */

/* A copy of `object` with `key` set to `value`, or without `key` if `value` is absent. */
MH__API mh_value mh_with(mh_value object, const char *key, mh_value value) {
    mh_value name = mh_str(key);
    uint8_t *bytes = mh__take(MH__HEAD + object.size + name.size + value.size, &mh__scratch);
    uint8_t *to = bytes + MH__HEAD;
    size_t count = 0;
    for (mh_items it = mh_each(object); mh_more(&it);) {
        if (mh_equals(it.key, key)) it.value = value, value.size = 0;
        if (it.value.size) to = mh__append(mh__append(to, it.key), it.value), count++;
    }
    if (value.size) to = mh__append(mh__append(to, name), value), count++;
    mh__put(bytes, 0xdf, count, 4);
    return (mh_value){bytes, (size_t)(to - bytes)};
}

/* ---- What a hook can do ---- */

typedef struct mh__wait { uint64_t id; mh_then *then; int is_next; struct mh__wait *chain; } mh__wait;
static struct { uint8_t *bytes; size_t size, room, count; int passed; } mh__out;
static uint64_t mh__last_id;
static mh_value mh__program;

/* Send [kind, fields...], leaving out absent fields at the end. */
MH__API void mh__send(const char *kind, const mh_value *fields, size_t count) {
    while (count && !fields[count - 1].size) count--;
    size_t length = mh__length(kind), size = mh__out.size + 2 + length;
    for (size_t i = 0; i < count; i++) size += mh__or_null(fields[i]).size;
    if (size > mh__out.room) {
        uint8_t *bytes = mh__take(mh__out.room = size + size / 4 + MH__SMALL, NULL);
        if (mh__out.bytes) mh__copy(bytes, mh__out.bytes, mh__out.size);
        mh_free(mh__out.bytes);
        mh__out.bytes = bytes;
    }
    uint8_t *to = mh__put(mh__out.bytes + mh__out.size, 0x90 | count + 1, 0xa0 | length, 1);
    to = mh__copy(to, kind, length);
    for (size_t i = 0; i < count; i++) to = mh__append(to, fields[i]);
    mh__out.size = size;
    mh__out.count++;
}
#define MH__SEND(kind, ...) mh__send(kind, MH__ARRAY(mh_value, __VA_ARGS__))
/* Only the first answer of a run counts. */
#define MH__ANSWER(run, kind, ...) \
    (run->answered_++ ? (void)0 : MH__SEND(kind, mh_int(run->id_), __VA_ARGS__))

MH__API mh_value mh__if_changed(mh_run *run, mh_value e) {
    return e.bytes == run->e_.bytes ? (mh_value){0} : mh__or_null(e);
}
MH__API mh_value mh__await(mh_run *run, mh_then *then, int is_next) {
    mh__wait *wait = mh__take(sizeof *wait, NULL);
    *wait = (mh__wait){++mh__last_id, then, is_next, run->waits_};
    run->waits_ = wait;
    return mh_int(wait->id);
}

/* These end the run. */
MH__API void mh_answer(mh_run *run, mh_value result) { MH__ANSWER(run, "return", result); }
MH__API void mh_deny(mh_run *run, const char *why) { mh_answer(run, MH_MAP({"deny", mh_str(why)})); }
/* Give `e` to the lower links, and answer with whatever they give. */
MH__API void mh_rewrite(mh_run *run, mh_value e) {
    e = mh__if_changed(run, e);
    mh__out.passed |= !run->answered_ && !e.size;
    MH__ANSWER(run, "tail", e);
}
MH__API void mh_pass(mh_run *run) { mh_rewrite(run, run->e_); }
/* Answer with the result of the latest mh_next, as it came. */
MH__API void mh_relay(mh_run *run) { MH__ANSWER(run, "relay", (mh_value){0}); }
MH__API void mh_throw(mh_run *run, const char *message) {
    MH__ANSWER(run, "throw", mh_str("Error"), mh_str(message));
}

/* These go on in `then`. A tier or a call must be declared, in "nextTo" or "calls". */
MH__API void mh_next_to(mh_run *run, const char *tier, mh_value e, mh_then *then) {
    MH__SEND("next", mh_int(run->id_), mh__await(run, then, 1), tier ? mh_str(tier) : mh_null(),
             mh__if_changed(run, e));
}
MH__API void mh_next(mh_run *run, mh_value e, mh_then *then) { mh_next_to(run, NULL, e, then); }
/* mh_call(run, "store.get", MH_LIST(mh_str("key")), then). With NULL, nobody waits for it. */
MH__API void mh_call(mh_run *run, const char *name, mh_value arguments, mh_then *then) {
    MH__SEND("call", mh_int(run->id_), then ? mh__await(run, then, 0) : mh_int(0), mh_str(name),
             arguments);
}

/* Level is "debug", "info", "warning" or "error". */
MH__API void mh_log(const char *level, const char *text) { MH__SEND("log", mh_str(level), mh_str(text)); }
MH__API mh_value mh_options(void) { return mh_get(mh__program, "options"); }
/* In a catch handler: "throw" or "timeout", and whether the hook had called `next`. */
MH__API mh_value mh_error_kind(mh_run *run) { return mh_get(mh_get(run->context, "error"), "kind"); }
MH__API int mh_called(mh_run *run) { return mh_as_bool(mh_get(run->context, "called")); }

/* ---- The message pump ---- */

enum { MH__START, MH__RESOLVE, MH__REJECT, MH__ABORT = 5, MH__LOAD = 8 };
enum { MH__HANDLE = 2, MH__MAX_HOOKS = 1024, MH__BUCKETS = 1021 };
static mh_hook *mh__hooks[MH__MAX_HOOKS][2];
static size_t mh__hook_count;
static mh_run *mh__waiting[MH__BUCKETS];
static uint8_t *mh__input;

/* Constructors run in source order, which is also the order of the declared hooks. */
MH__API void mh__add(mh_hook *hook, mh_hook *handler) {
    if (mh__hook_count == MH__MAX_HOOKS) __builtin_trap();
    mh__hooks[mh__hook_count][0] = hook;
    mh__hooks[mh__hook_count++][1] = handler;
}

/* Put a run that still waits back in the table, or end it. */
MH__API void mh__settle(mh_run *run) {
    if (run->waits_ && !run->answered_) {
        run->chain_ = mh__waiting[run->id_ % MH__BUCKETS];
        mh__waiting[run->id_ % MH__BUCKETS] = run;
        return;
    }
    mh_answer(run, (mh_value){0});
    for (mh__wait *wait; (wait = run->waits_); mh_free(wait)) {
        run->waits_ = wait->chain;
        MH__SEND("close", mh_int(wait->id));
    }
    mh__release(&run->kept_);
    mh_free(run);
}

MH__API void mh__begin(uint64_t id, const uint8_t *at, const uint8_t *end) {
    size_t hook = mh_as_int(mh__pop(&at)), is_handler = mh_as_int(mh__pop(&at)) == MH__HANDLE;
    mh_run *run = mh__take(sizeof *run, NULL);
    *run = (mh_run){.id_ = id, .context = mh__pop(&at)};
    run->e_ = (mh_value){at, (size_t)(end - at)};
    mh__hooks[hook][is_handler](run, run->e_);
    if (run->waits_ && !run->answered_) { /* The next step overwrites the input. */
        run->context = mh_keep(run, run->context);
        run->e_ = mh_keep(run, run->e_);
    }
    mh__settle(run);
}

MH__API void mh__continue(mh_run *run, int rejected, const uint8_t *at) {
    mh_value id = mh__pop(&at), value = mh__pop(&at);
    mh__wait **link = &run->waits_;
    for (uint64_t wanted = mh_as_int(id); *link && (*link)->id != wanted;) link = &(*link)->chain;
    if (!*link) return;
    mh__wait wait = **link;
    mh_free(*link);
    *link = wait.chain;
    run->trace = mh__pop(&at);
    mh_then *then = rejected ? run->on_reject : wait.then;
    if (then) then(run, run->e_, value);
    else if (rejected)
        MH__ANSWER(run, "throw", mh_get(value, "name"), mh_get(value, "message"), mh_str(""),
                   wait.is_next ? id : mh_int(0));
}

MH__API void mh__serve(int kind, uint64_t id, const uint8_t *at) {
    mh_run **link = &mh__waiting[id % MH__BUCKETS], *run;
    while ((run = *link) && run->id_ != id) link = &run->chain_;
    if (!run) return;
    *link = run->chain_;
    if (kind == MH__ABORT) mh_answer(run, (mh_value){0});
    else if (kind == MH__RESOLVE || kind == MH__REJECT) mh__continue(run, kind == MH__REJECT, at);
    mh__settle(run);
}

void __wasm_call_ctors(void);
/* Weak, so that libc's own takes its place. */
__attribute__((weak, export_name("_initialize"))) void _initialize(void) { __wasm_call_ctors(); }

__attribute__((export_name("modhost_reserve"))) void *modhost_reserve(size_t size) {
    mh_free(mh__input);
    return mh__input = mh_alloc(size);
}

__attribute__((export_name("modhost_step"))) uint64_t modhost_step(size_t size) {
    const uint8_t *at = mh__read(mh__input).rest;
    int kind = (int)mh_as_int(mh__pop(&at));
    uint64_t run = mh_as_int(mh__pop(&at));
    mh__pop(&at), mh__pop(&at); /* the clock, and the budget spent */
    mh__release(&mh__scratch);
    mh__out.size = MH__HEAD, mh__out.count = mh__out.passed = 0;
    if (kind == MH__START) {
        mh__begin(run, at, mh__input + size);
    } else if (kind == MH__LOAD) {
        mh__program = mh__clone(mh__pop(&at), NULL);
        MH__SEND("return", mh_int(run));
    } else {
        mh__serve(kind, run, at);
    }
    if (!mh__out.count) return 0;
    if (mh__out.count == 1 && mh__out.passed) return (uint64_t)(uintptr_t)"p" << 32 | 1;
    mh__put(mh__out.bytes, 0xdd, mh__out.count, 4);
    return (uint64_t)(uintptr_t)mh__out.bytes << 32 | mh__out.size;
}

#endif
