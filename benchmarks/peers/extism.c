/* An Extism plugin at its cheapest: it searches the JSON without parsing it, and hands the event
 * and the result on by their handles, without copying them. */
#include <stdint.h>

#define KERNEL(name) __attribute__((import_module("extism:host/env"), import_name(#name)))
#define HOST(name) __attribute__((import_module("extism:host/user"), import_name(#name)))

KERNEL(input_offset) uint64_t input_offset(void);
KERNEL(length) uint64_t length(uint64_t handle);
KERNEL(alloc) uint64_t alloc(uint64_t size);
KERNEL(load_u64) uint64_t load_u64(uint64_t at);
KERNEL(load_u8) uint32_t load_u8(uint64_t at);
KERNEL(store_u8) void store_u8(uint64_t at, uint32_t byte);
KERNEL(output_set) void output_set(uint64_t handle, uint64_t size);
HOST(call_next) uint64_t call_next(uint64_t e);
HOST(store_get) uint64_t store_get(uint64_t key);

char forbidden[32] = PLACEHOLDER;
static union { uint64_t words[128]; char chars[1024]; } buffer;

static const char *read(uint64_t handle) {
    uint64_t size = length(handle), at = 0;
    if (size >= sizeof buffer) __builtin_trap();
    for (; at + 8 <= size; at += 8) buffer.words[at / 8] = load_u64(handle + at);
    for (; at < size; at++) buffer.chars[at] = (char)load_u8(handle + at);
    buffer.chars[size] = 0;
    return buffer.chars;
}

static uint64_t write(const char *text, const char *end) {
    uint64_t handle = alloc((uint64_t)(end - text));
    for (uint64_t at = handle; text < end; at++) store_u8(at, (uint8_t)*text++);
    return handle;
}

static char *append(char *to, const char *text) {
    while ((*to = *text++)) to++;
    return to;
}

/* What follows `part`, if `text` starts with it. */
static const char *after(const char *text, const char *part) {
    while (*part)
        if (*text++ != *part++) return 0;
    return text;
}

static const char *find(const char *text, const char *part) {
    while (*text && !after(text, part)) text++;
    return after(text, part);
}

static uint64_t deny(const char *why) {
    char text[64];
    return write(text, append(append(append(text, "{\"deny\":\""), why), "\"}"));
}

static uint64_t answer(uint64_t e) {
    if (READS_STORE) {
        static const char key[] = "forbidden";
        append(forbidden, read(store_get(write(key, key + sizeof key - 1))));
    }
    if (after(find(read(e), "\"command\":\""), forbidden)) return deny(forbidden);
    uint64_t result = call_next(e);
    return READS_RESULT && find(read(result), SECRET) ? deny("secret") : result;
}

__attribute__((export_name("hook"))) int32_t hook(void) {
    uint64_t result = answer(input_offset());
    output_set(result, length(result));
    return 0;
}
