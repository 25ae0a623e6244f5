/* Keeps data, a heap and waiting runs, and answers each call with a digest of them. */
#include "modhost.h"

MH_DECLARE({"calls": ["test.wait"]});

static unsigned table[40000] = {1, 2, 3, [20000] = 4};
static struct blob { struct blob *next; unsigned size, words[]; } *blobs;

static void answer(mh_run *run) {
    unsigned digest = 0;
    for (unsigned i = 0; i < 40000; i++) digest = digest * 31 + table[i];
    for (struct blob *blob = blobs; blob; blob = blob->next)
        for (unsigned i = 0; i < blob->size; i++) digest = digest * 31 + blob->words[i];
    mh_answer(run, MH_MAP({"result", mh_int(digest)}));
}

MH_THEN(waited) {
    table[mh_as_int(mh_get(e, "n")) % 40000] += 7;
    answer(run);
}

MH_HOOK(keep, "tool.call") {
    unsigned n = (unsigned)mh_as_int(mh_get(e, "n"));
    if (mh_equals(mh_get(e, "tool"), "wait")) {
        mh_call(run, "test.wait", MH_LIST(MH_MAP({"n", mh_int(n)})), waited);
        return;
    }
    if (mh_equals(mh_get(e, "tool"), "grow")) {
        struct blob *blob = mh_alloc(sizeof *blob + n * 64);
        *blob = (struct blob){blobs, n * 16};
        for (unsigned i = 0; i < blob->size; i++) blob->words[i] = i * n;
        blobs = blob;
    }
    table[n % 40000] ^= n;
    table[20000] = 0;
    answer(run);
}
