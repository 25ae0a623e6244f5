/* Uses each part of modhost.h. The event's `do` picks the part. */
#include "modhost.h"

MH_DECLARE({"calls": ["store.get", "ui.log"], "nextTo": ["core"], "readsTrace": true});
MH_DECLARE({"envReads": ["HOME"], "calls": ["store.get"]});

MH_THEN(retried) {
    if (!mh_get(result, "deny").size || ++run->data == 3) mh_relay(run);
    else mh_next(run, mh_with(e, "try", mh_int(run->data)), retried);
}
MH_THEN(reported) { mh_answer(run, MH_LIST(e, result, run->saved, run->trace)); }

MH_HANDLER(failed) { mh_answer(run, MH_LIST(mh_error_kind(run), mh_bool(mh_called(run)))); }

static mh_value rebuild(mh_value value) {
    mh_value copy = mh_object(NULL, 0);
    switch (mh_type_of(value)) {
    case MH_BOOL: return mh_bool(mh_as_bool(value));
    case MH_INT: return mh_int(mh_as_int(value));
    case MH_FLOAT: return mh_float(mh_as_float(value));
    case MH_STRING: return mh_concat(value, mh_str(""));
    case MH_ARRAY: {
        mh_value *items = mh_alloc(mh_count(value) * sizeof *items);
        for (size_t i = 0; i < mh_count(value); i++) items[i] = rebuild(mh_at(value, i));
        copy = mh_list(items, mh_count(value));
        mh_free(items);
        return copy;
    }
    case MH_OBJECT: return mh_with(mh_with(value, "extra key", copy), "extra key", (mh_value){0});
    default: return mh_null();
    }
}

MH_HOOK_CATCH(first, failed, "tool.call", {"tool": ["Bash", "é \"q\""], "on": true}) {
    mh_value what = mh_get(e, "do");
    if (mh_equals(what, "pass")) mh_pass(run);
    if (mh_equals(what, "rewrite")) mh_rewrite(run, mh_with(e, "do", mh_options()));
    if (mh_equals(what, "retry")) mh_next(run, e, retried);
    if (mh_equals(what, "skip")) mh_next_to(run, "core", e, reported);
    if (mh_equals(what, "rebuild")) mh_answer(run, rebuild(mh_get(e, "value")));
    if (mh_equals(what, "throw")) mh_log("info", "hello"), mh_throw(run, "no"), mh_pass(run);
    if (mh_equals(what, "call")) {
        run->saved = mh_keep(run, mh_str("saved"));
        run->on_reject = reported;
        mh_call(run, "ui.log", MH_LIST(mh_str("hi")), NULL);
        mh_call(run, "store.get", MH_LIST(mh_str("key")), reported);
    }
}

MH_HOOK(second, "session.*") { mh_deny(run, "second"); }
