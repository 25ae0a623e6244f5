/* Refuses DROP, TRUNCATE, and DELETE or UPDATE without WHERE, in the `sql` argument of any tool
 * and the `query` argument of a tool whose name holds "sql". It catches an agent's slips; only
 * the database's own permissions stop a determined one (`WHERE true` passes).
 *
 * docs/compiled-mods.md has the command that builds sql_guard.wasm. */
#include "modhost.h"

enum { MAX_DEPTH = 64 };

typedef struct { const char *at, *end; } cursor;

static int is_word(char c) {
    return (c & 0x80) || c == '_' || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

static int is(mh_text token, const char *lowercase) {
    size_t i = 0;
    for (; i < token.size && lowercase[i]; i++) {
        char c = token.chars[i];
        if ((c >= 'A' && c <= 'Z' ? c | 32 : c) != lowercase[i]) return 0;
    }
    return i == token.size && !lowercase[i];
}

static int eat(cursor *sql, const char *text) {
    const char *at = sql->at;
    for (; *text; text++, at++)
        if (at == sql->end || *at != *text) return 0;
    sql->at = at;
    return 1;
}

static void skip_past(cursor *sql, const char *closer, int backslash_escapes) {
    while (sql->at < sql->end && !eat(sql, closer))
        sql->at += backslash_escapes && *sql->at == '\\' && sql->at + 1 < sql->end ? 2 : 1;
}

/* The next word, quoted text or sign, without comments. Empty at the end. */
static mh_text next_token(cursor *sql, int backslash_escapes) {
    while (sql->at < sql->end) {
        const char *start = sql->at;
        if (eat(sql, "--")) skip_past(sql, "\n", 0);
        else if (eat(sql, "/*")) skip_past(sql, "*/", 0);
        else if ((unsigned char)*sql->at++ > ' ') {
            if (*start == '\'' || *start == '"' || *start == '`')
                skip_past(sql, (char[]){*start, 0}, backslash_escapes);
            else if (is_word(*start))
                while (sql->at < sql->end && is_word(*sql->at)) sql->at++;
            return (mh_text){start, (size_t)(sql->at - start)};
        }
    }
    return (mh_text){"", 0};
}

/* Where a statement can begin; elsewhere, as in ON DELETE or FOR UPDATE, a verb is not one. */
static int opens_statement(mh_text previous) {
    return !previous.size || is(previous, ";") || is(previous, "(") || is(previous, ")") ||
           is(previous, "analyze") || is(previous, "begin");
}

static const char *danger(mh_text text, int backslash_escapes) {
    const char *every_row = "DELETE or UPDATE without WHERE changes every row. Add a WHERE clause.";
    cursor sql = {text.chars, text.chars + text.size};
    char needs_where[MAX_DEPTH] = {0}; /* By depth: a subquery's WHERE does not count outside it. */
    size_t depth = 0;
    for (mh_text previous = {"", 0}, token;; previous = token) {
        token = next_token(&sql, backslash_escapes);
        if (is(token, "drop")) return "DROP destroys data. Ask a person to run it.";
        if (opens_statement(previous) && is(token, "truncate") && !eat(&sql, "("))
            return "TRUNCATE destroys data. Ask a person to run it.";
        if (opens_statement(previous) && (is(token, "delete") || is(token, "update"))) {
            needs_where[depth] = 1;
        } else if (is(token, "where")) {
            needs_where[depth] = 0;
        } else if (is(token, "(")) {
            if (++depth == MAX_DEPTH) return "The SQL is nested too deeply to check.";
        } else if (is(token, ")") && depth) {
            if (needs_where[depth--]) return every_row;
        } else if (is(token, ";") || !token.size) {
            for (size_t i = 0; i <= depth; i++)
                if (needs_where[i]) return every_row;
            if (!token.size) return NULL;
            depth = 0;
        }
    }
}

MH_HOOK(guard, "tool.call") {
    mh_value tool = mh_get(e, "tool"), sql = mh_get(e, "sql");
    if (!sql.size && (mh_contains(tool, "sql") || mh_contains(tool, "SQL") || mh_contains(tool, "Sql")))
        sql = mh_get(e, "query");
    /* Databases differ on whether a backslash escapes a quote, so read it both ways. */
    const char *why = danger(mh_as_text(sql), 0);
    if (!why) why = danger(mh_as_text(sql), 1);
    if (why) mh_deny(run, why);
    else mh_pass(run);
}
