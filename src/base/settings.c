#include "base/settings.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"

enum {
    HELP_COLUMN = 36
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
    if (strncmp(argument, "--", 2) != 0)
        return error_set(err, ST_INVALID, "unexpected argument \"%s\"", argument);
    struct slice name = slice_of(argument + 2, strcspn(argument + 2, "="));
    const struct setting *row = settings_row(tables, name);
    if (!row)
        return error_set(err, ST_INVALID, "there is no flag --%.*s", SLICE_ARG(name));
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
    size_t row = row_of(s, name);
    s->given[row] = true;
    return parse(s, &s->table[row], text, err);
}

bool settings_given(const struct settings *s, const char *name)
{
    return s->given[row_of(s, name)];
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
