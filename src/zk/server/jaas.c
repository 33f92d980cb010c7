#include "zk/server/jaas.h"

#include <ctype.h>

#include "base/file.h"

enum {
    FILE_BYTES_MAX = 16 * MIB
};

struct lexer {
    const char *at;
    struct arena *memory;
    char mark; /* the token, if it is one of {};= ; 0 at the end; 'w' for a word or string */
    const char *word;
};

static void skip_blanks_and_comments(struct lexer *l)
{
    for (;;) {
        while (isspace((unsigned char)*l->at))
            l->at++;
        if (strncmp(l->at, "//", 2) != 0 && strncmp(l->at, "/*", 2) != 0)
            return;
        const char *terminator = l->at[1] == '/' ? "\n" : "*/";
        const char *end = strstr(l->at + 2, terminator);
        l->at = end ? end + strlen(terminator) : l->at + strlen(l->at);
    }
}

static char next(struct lexer *l)
{
    skip_blanks_and_comments(l);
    if (!*l->at || strchr("{};=", *l->at)) {
        l->mark = *l->at;
        l->at += l->mark != '\0';
        return l->mark;
    }
    struct buf word = {0};
    bool quoted = *l->at == '"';
    for (l->at += quoted; *l->at && !strchr(quoted ? "\"\n" : "{};=\" \t\r\n", *l->at); l->at++) {
        l->at += quoted && l->at[0] == '\\' && l->at[1];
        buf_append(&word, slice_of(l->at, 1));
    }
    l->mark = quoted && *l->at != '"' ? '"' : 'w';
    l->at += quoted && *l->at;
    l->word = (const char *)arena_dup(l->memory, buf_slice(&word)).data;
    buf_fini(&word);
    return l->mark;
}

/* CLASS FLAG NAME=VALUE... ; of which the class has been read. */
static bool read_module(struct lexer *l, struct buf *options)
{
    if (next(l) != 'w')
        return false;
    while (next(l) == 'w') {
        struct assignment option = {.name = l->word};
        if (next(l) != '=')
            return false;
        if (next(l) != 'w')
            return false;
        option.value = l->word;
        if (options)
            buf_append(options, slice_of(&option, sizeof option));
    }
    return l->mark == ';';
}

static bool read_sections(struct lexer *l, const char *section, struct buf *options)
{
    while (next(l) == 'w') {
        bool wanted = strcmp(l->word, section) == 0;
        if (next(l) != '{')
            return false;
        while (next(l) == 'w')
            if (!read_module(l, wanted ? options : NULL))
                return false;
        if (l->mark != '}' || next(l) != ';')
            return false;
    }
    return !l->mark;
}

static size_t line_of(const char *text, const char *at)
{
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

enum status jaas_read(struct jaas *j, const char *path, const char *section, struct arena *memory,
                      struct error *err)
{
    struct buf text = {0};
    struct buf options = {0};
    enum status status = file_read_text(path, FILE_BYTES_MAX, &text, err);
    struct lexer l = {.at = (const char *)text.data, .word = "", .memory = memory};
    if (status == ST_OK && !read_sections(&l, section, &options))
        status = error_set(err, ST_INVALID,
                           "%s:%zu: not JAAS, which is: %s { CLASS required NAME=\"VALUE\"; };",
                           path, line_of((const char *)text.data, l.at), section);
    else if (status == ST_OK && !options.len)
        status = error_set(err, ST_INVALID, "%s has no %s section with users or a principal", path,
                           section);
    j->options = (struct assignment *)arena_dup(memory, buf_slice(&options)).data;
    j->count = options.len / sizeof *j->options;
    buf_fini(&text);
    buf_fini(&options);
    return status;
}

const char *jaas_option(const struct jaas *j, const char *name)
{
    for (size_t i = j->count; i--;)
        if (strcmp(j->options[i].name, name) == 0)
            return j->options[i].value;
    return NULL;
}
