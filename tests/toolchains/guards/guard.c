/* Refuses shell commands that use sudo, counts the lines that `cat` prints, and caps refunds. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "modhost.h"

MH_THEN(ran) {
    mh_text text = mh_as_text(mh_get(result, "result"));
    int lines = 0;
    for (size_t i = 0; i < text.size; i++) lines += text.chars[i] == '\n';
    char note[32];
    snprintf(note, sizeof note, "%d lines", lines);
    mh_answer(run, mh_with(result, "context", MH_LIST(mh_str(note))));
}

MH_HOOK(guard, "tool.call", {"tool": "Bash"}) {
    mh_text text = mh_as_text(mh_get(e, "command"));
    assert(text.size && "a command is needed");
    char *command = strndup(text.chars, text.size);
    if (strstr(command, "sudo")) {
        fprintf(stderr, "refused: %s\n", command);
        mh_deny(run, "Run it without sudo.");
    } else if (!strncmp(command, "cat ", 4)) {
        mh_next(run, e, ran);
    } else {
        mh_pass(run);
    }
    free(command);
}

MH_HOOK(refund, "tool.call", {"tool": "Refund"}) {
    if (mh_as_int(mh_get(e, "amount")) > 100) mh_deny(run, "Over the cap.");
    else mh_pass(run);
}
