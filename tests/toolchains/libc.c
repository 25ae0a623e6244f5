/* Each hook uses a part of libc that rests on WASI. */
#include <assert.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <wasi/api.h>

#include "modhost.h"

extern char **environ;

__attribute__((constructor)) static void greet(void) { puts("loading"); }

static void answer(mh_run *run, mh_value result) { mh_answer(run, MH_MAP({"result", result})); }

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

MH_HOOK(print, "tool.call", {"tool": "print"}) {
    mh_text text = mh_as_text(mh_get(e, "text"));
    for (int64_t left = mh_as_int(mh_get(e, "times")); left; left--) {
        fwrite(text.chars, 1, text.size, mh_as_bool(mh_get(e, "stderr")) ? stderr : stdout);
        fflush(stdout);
    }
    assert(!mh_as_bool(mh_get(e, "fail")));
    mh_pass(run);
}

MH_HOOK(look, "tool.call", {"tool": "look"}) {
    __wasi_size_t arguments = 1, size;
    struct stat facts;
    char byte;
    int files = !!fopen("/etc/hostname", "r") + !!fopen("new", "w") + !!opendir(".") +
                !stat("/", &facts) + !mkdir("new", 0700);
    for (int fd = 3; fd < 64; fd++) files += (read(fd, &byte, 1) >= 0) + (write(fd, "x", 1) >= 0);
    if (__wasi_args_sizes_get(&arguments, &size)) abort();
    answer(run, MH_MAP({"files", mh_int(files)}, {"arguments", mh_int(arguments)},
                       {"variables", mh_bool(environ[0] != NULL)}, {"stdin", mh_int(getchar())}));
}

MH_HOOK(nap, "tool.call", {"tool": "sleep"}) {
    double before = seconds(CLOCK_MONOTONIC);
    sleep(mh_as_int(mh_get(e, "seconds")));
    double after = seconds(CLOCK_MONOTONIC);
    answer(run, MH_LIST(mh_float(after - before), mh_float(after), mh_float(seconds(CLOCK_REALTIME))));
}

MH_HOOK(leave, "tool.call", {"tool": "exit"}) {
    printf("bye");
    exit(3);
    mh_pass(run);
}

MH_HOOK(hoard, "tool.call", {"tool": "hoard"}) {
    for (;;) mh_keep(run, e);
}

MH_HOOK(rewrite, "tool.call", {"tool": "rewrite"}) {
    char *mine = strdup("from malloc");
    mh_rewrite(run, mh_with(e, "note", mh_str(mine)));
    free(mine);
}
