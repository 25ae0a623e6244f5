/* The C puppet. `chain.stage` explains the script, and appends the declaration of its hooks. */
#include "modhost.h"

__attribute__((import_module("wasi_snapshot_preview1"), import_name("clock_time_get")))
int clock_time_get(int clock, int64_t precision, int64_t *nanoseconds);

/* `run->data` is the place in the script, and `run->saved` is {script, last?, first?}. */
static void act(mh_run *run, mh_value e);

static void save(mh_run *run, const char *key, mh_value value) {
    run->saved = mh_keep(run, mh_with(run->saved, key, value));
}
static void give(mh_run *run, mh_value value) { save(run, "last", MH_MAP({"result", value})); }

MH_THEN(go_on) { act(run, e); }
MH_THEN(ignore) { (void)run; }
MH_THEN(got) { save(run, "last", result), act(run, e); }
MH_THEN(called) { give(run, result), act(run, e); }
MH_THEN(caught) { give(run, MH_MAP({"caught", mh_get(result, "message")})), act(run, e); }
static void got_half(mh_run *run, mh_value e, const char *key, mh_value result) {
    save(run, key, result);
    mh_value first = mh_get(run->saved, "first"), second = mh_get(run->saved, "second");
    if (!first.size || !second.size) return;
    give(run, MH_LIST(first, second));
    save(run, "first", (mh_value){0}), save(run, "second", (mh_value){0});
    act(run, e);
}
MH_THEN(got_first) { got_half(run, e, "first", result); }
MH_THEN(got_second) { got_half(run, e, "second", result); }

static const char *string_of(mh_value value) {
    static char chars[64];
    mh_text text = mh_as_text(value);
    for (size_t i = 0; i < sizeof chars; i++) chars[i] = i < text.size ? text.chars[i] : 0;
    return chars;
}

static mh_value patched(mh_value e, mh_value patch) {
    if (mh_type_of(patch) != MH_OBJECT) return e;
    for (mh_items it = mh_each(patch); mh_more(&it);) e = mh_with(e, string_of(it.key), it.value);
    return e;
}

static void spin(int64_t ms) {
    int64_t now;
    clock_time_get(1, 0, &now);
    for (int64_t end = now + ms * 1000000; now < end;) clock_time_get(1, 0, &now);
}

static void act(mh_run *run, mh_value e) {
    for (;;) {
        mh_value step = mh_at(mh_get(run->saved, "script"), run->data++);
        mh_value op = mh_at(step, 0), arg = mh_at(step, 1), last = mh_get(run->saved, "last");
        if (!step.size) return mh_answer(run, last);
        if (mh_equals(op, "next")) return mh_next(run, patched(e, arg), got);
        if (mh_equals(op, "tail")) return mh_rewrite(run, patched(e, arg));
        if (mh_equals(op, "only")) return mh_next(run, arg, got);
        if (mh_equals(op, "to")) return mh_next_to(run, "core", e, got);
        if (mh_equals(op, "append")) return mh_next_to(run, "append", e, got);
        if (mh_equals(op, "both"))
            return mh_next(run, e, got_first), mh_next(run, patched(e, arg), got_second);
        if (mh_equals(op, "call")) return mh_call(run, "test.call", MH_LIST(arg), called);
        if (mh_equals(op, "sleep")) return mh_call(run, "clock.sleep", MH_LIST(arg), go_on);
        if (mh_equals(op, "return"))
            return mh_answer(run, mh_type_of(arg) == MH_NULL ? (mh_value){0} : arg);
        if (mh_equals(op, "start")) mh_next(run, patched(e, arg), ignore);
        else if (mh_equals(op, "try")) run->on_reject = caught;
        else if (mh_equals(op, "spin")) spin(mh_as_int(arg));
        else if (mh_equals(op, "echo")) give(run, mh_get(e, string_of(arg)));
        else if (mh_equals(op, "context")) give(run, run->context);
        else if (mh_equals(op, "trace")) give(run, run->trace);
        else if (mh_equals(op, "trap")) __builtin_trap();
        else if (mh_equals(op, "tag")) {
            mh_value tagged = MH_LIST(mh_get(mh_options(), "name"), mh_get(last, "result"));
            save(run, "last", mh_with(last, "result", tagged));
        } else return mh_throw(run, "boom");
    }
}

static void begin(mh_run *run, mh_value e, const char *suffix) {
    const char *role = string_of(mh_concat(mh_get(mh_options(), "name"), mh_str(suffix)));
    mh_value input = mh_get(e, "input");
    mh_value script = mh_get(mh_get(input.size ? input : e, "do"), role);
    if (!script.size) script = mh_get(mh_options(), role);
    if (!script.size) return mh_pass(run);
    run->saved = mh_keep(run, MH_MAP({"script", script}));
    act(run, e);
}

MH_HANDLER(outer) { begin(run, e, ""); }
MH_HANDLER(outer_failed) { begin(run, e, "_catch"); }
MH_HANDLER(inner) { begin(run, e, "_inner"); }
MH_HANDLER(inner_failed) { begin(run, e, "_inner_catch"); }
__attribute__((constructor)) static void add_hooks(void) {
    mh__add(outer, outer_failed);
    mh__add(inner, inner_failed);
}
