#include "base/settings.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

enum {
    HELP_COLUMN = 36,
    PART_BYTES_LEAST = 4 /* of a name, for it to suggest the whole */
};

static const char *keep(struct settings *s, const char *text)
{
    return (const char *)arena_dup(s->memory, slice_of_string(text)).data;
}

static void add_item(struct settings *s, struct text_list *list, const char *text)
{
    const char **items = arena_calloc(s->memory, list->count + 1, sizeof *items);
    slice_copy(items, slice_of(list->items, list->count * sizeof *items));
    items[list->count++] = keep(s, text);
    list->items = items;
}

static enum status parse(struct settings *s, const struct setting *row, const char *text,
                         struct error *err)
{
    void *value = (char *)s->values + row->offset;
    uint64_t number;
    switch (row->type) {
    case SETTING_BOOL:
        if (strcmp(text, "true") != 0 && strcmp(text, "false") != 0)
            return error_set(err, ST_INVALID, "\"%s\" is neither true nor false", text);
        *(bool *)value = strcmp(text, "true") == 0;
        break;
    case SETTING_NUMBER:
        if (!text_to_u64(slice_of_string(text), &number) || number < row->least ||
            number > row->most)
            return error_set(err, ST_INVALID,
                             "\"%s\" is not a whole number from %" PRIu64 " to %" PRIu64, text,
                             row->least, row->most);
        *(uint64_t *)value = number;
        break;
    case SETTING_TEXT:
        *(const char **)value = keep(s, text);
        break;
    case SETTING_LIST:
        add_item(s, value, text);
        break;
    }
    return ST_OK;
}

void settings_init(struct settings *s, const struct setting *table, size_t values_size,
                   struct arena *memory)
{
    *s = (struct settings){
        .table = table, .values = arena_calloc(memory, 1, values_size), .memory = memory};
    for (const struct setting *row = table; row->name; row++) {
        assert(row - table < SETTINGS_MAX);
        struct error err;
        enum status status = row->fallback ? parse(s, row, row->fallback, &err) : ST_OK;
        assert(status == ST_OK);
    }
}

const struct setting *settings_row(const struct setting *const *tables, struct slice name)
{
    for (; *tables; tables++)
        for (const struct setting *row = *tables; row->name; row++)
            if (slice_equal(slice_of_string(row->name), name))
                return row;
    return NULL;
}

const struct setting *settings_find(const struct settings *s, struct slice name)
{
    return settings_row((const struct setting *[]){s->table, NULL}, name);
}

enum status settings_next_flag(char ***arguments, const struct setting *const *tables,
                               struct assignment *flag, struct error *err)
{
    const char *argument = *(*arguments)++;
    struct slice typed = slice_of(argument, strcspn(argument, "="));
    bool is_flag = slice_starts_with(typed, SLICE("--"));
    struct slice name = slice_skip(typed, is_flag ? 2 : 0);
    const struct setting *row = is_flag ? settings_row(tables, name) : NULL;
    if (!row) {
        struct suggestion meant = settings_suggest(tables, typed);
        if (is_flag)
            error_set(err, ST_INVALID, "there is no flag %.*s", SLICE_ARG(typed));
        else
            error_set(err, ST_INVALID, "unexpected argument \"%s\"", argument);
        return suggestion_append(&meant, "--", err);
    }
    flag->name = row->name;
    if (name.data[name.len] == '=')
        flag->value = (const char *)name.data + name.len + 1;
    else if (row->type == SETTING_BOOL)
        flag->value = "true";
    else if (**arguments && strncmp(**arguments, "--", 2) != 0)
        flag->value = *(*arguments)++;
    else
        return error_set(err, ST_INVALID, "--%s needs a value: %s", row->name, row->argument);
    return ST_OK;
}

static size_t row_of(const struct settings *s, const char *name)
{
    const struct setting *row = settings_find(s, slice_of_string(name));
    assert(row);
    return (size_t)(row - s->table);
}

enum status settings_set(struct settings *s, const char *name, const char *text, struct error *err)
{
    return settings_set_from(s, name, text, NULL, err);
}

enum status settings_set_from(struct settings *s, const char *name, const char *text,
                              const char *origin, struct error *err)
{
    size_t row = row_of(s, name);
    s->given[row] = true;
    s->origins[row] = origin ? keep(s, origin) : NULL;
    return parse(s, &s->table[row], text, err);
}

bool settings_given(const struct settings *s, const char *name)
{
    return s->given[row_of(s, name)];
}

const char *settings_origin_of(const struct settings *const *all, const struct error *err)
{
    for (const char *at = err->message; (at = strstr(at, "--"));) {
        at += 2;
        struct slice name = slice_of(at, strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789-"));
        for (const struct settings *const *s = all; *s; s++) {
            const struct setting *row = settings_find(*s, name);
            if (row && (*s)->given[row - (*s)->table])
                return (*s)->origins[row - (*s)->table];
        }
    }
    return NULL;
}

/* ---- The environment ---- */

struct setting_variable settings_variable(const char *name)
{
    struct setting_variable v;
    assert(strlen(name) <= SETTINGS_NAME_BYTES_MAX);
    snprintf(v.name, sizeof v.name, SETTINGS_VARIABLE_PREFIX "%s", name);
    for (char *c = v.name; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    const char *value = getenv(v.name);
    v.value = value && *value ? value : NULL;
    return v;
}

enum status settings_read_environment(struct settings *s, struct error *err)
{
    for (const struct setting *row = s->table; row->name; row++) {
        struct setting_variable v = settings_variable(row->name);
        if (v.value && !settings_given(s, row->name) &&
            settings_set_from(s, row->name, v.value, v.name, err))
            return error_wrap(err, "%s", v.name);
    }
    return ST_OK;
}

/* ---- Help ---- */

struct plain_name {
    char text[SETTINGS_NAME_BYTES_MAX + 1];
    size_t len;
};

static struct plain_name plain_name_of(struct slice name)
{
    struct plain_name plain = {0};
    for (size_t i = 0; i < name.len && plain.len < SETTINGS_NAME_BYTES_MAX; i++)
        if (plain.len || name.data[i] != '-')
            plain.text[plain.len++] = (char)(name.data[i] == '_' ? '-' : tolower(name.data[i]));
    return plain;
}

/* An edit adds, drops or changes a letter, or swaps two neighbours. */
static size_t count_edits(const struct plain_name *a, const struct plain_name *b)
{
    size_t edits[SETTINGS_NAME_BYTES_MAX + 1][SETTINGS_NAME_BYTES_MAX + 1] = {0};
    for (size_t i = 0; i <= a->len; i++) {
        for (size_t j = 0; j <= b->len; j++) {
            size_t least = i + j;
            if (i && j)
                least = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
                            edits[i - 1][j - 1] + (a->text[i - 1] != b->text[j - 1]));
            if (i > 1 && j > 1 && a->text[i - 1] == b->text[j - 2] &&
                a->text[i - 2] == b->text[j - 1])
                least = MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a->len][b->len];
}

void suggestion_offer(struct suggestion *s, const char *name)
{
    struct plain_name typed = plain_name_of(s->typed);
    struct plain_name offered = plain_name_of(slice_of_string(name));
    size_t edits = count_edits(&typed, &offered);
    bool close = edits <= typed.len / 3 ||
                 (typed.len >= PART_BYTES_LEAST && strstr(offered.text, typed.text));
    if (close && (!s->name || edits < s->edits)) {
        s->name = name;
        s->edits = edits;
    }
}

struct suggestion settings_suggest(const struct setting *const *tables, struct slice typed)
{
    struct suggestion s = {.typed = typed};
    for (; *tables; tables++)
        for (const struct setting *row = *tables; row->name; row++)
            suggestion_offer(&s, row->name);
    return s;
}

enum status suggestion_append(const struct suggestion *s, const char *dashes, struct error *err)
{
    size_t len = strlen(err->message);
    if (s->name)
        snprintf(err->message + len, sizeof err->message - len, "; did you mean %s%s?", dashes,
                 s->name);
    return err->status;
}

void settings_print_help(const struct setting *table, FILE *out)
{
    for (const struct setting *row = table; row->name; row++) {
        int width = fprintf(out, "  --%s %s", row->name, row->argument ? row->argument : "");
        fprintf(out, "%*s%s", MAX(HELP_COLUMN - width, 1), "", row->help);
        if (row->fallback)
            fprintf(out, " (default %s)", row->fallback);
        fputc('\n', out);
    }
}
