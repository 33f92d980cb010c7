/* Named settings, described by a table, so that flags, configuration files and --help agree. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/error.h"

enum {
    SETTINGS_MAX = 128 /* rows in one table */
};

enum setting_type {
    SETTING_BOOL,   /* bool; a flag alone means true */
    SETTING_NUMBER, /* uint64_t */
    SETTING_TEXT,   /* const char *, NULL if absent */
    SETTING_LIST,   /* struct text_list; each use adds an item */
};

struct text_list {
    const char **items;
    size_t count;
};

/* A table ends with a row that has no name. */
struct setting {
    const char *name; /* the flag without its dashes, and the key in a configuration file */
    enum setting_type type;
    size_t offset;        /* of the value, in the table's struct */
    const char *argument; /* for --help, such as "ADDR" */
    const char *help;
    const char *fallback; /* the default, as a user would write it; NULL: zero */
    uint64_t least;       /* SETTING_NUMBER */
    uint64_t most;
};

struct settings {
    const struct setting *table;
    void *values;
    struct arena *memory; /* holds `values` and their text */
    bool given[SETTINGS_MAX];
};

/* Allocates the values, and fills in the defaults. */
void settings_init(struct settings *s, const struct setting *table, size_t values_size,
                   struct arena *memory);

/* NULL if the table has no such row. */
const struct setting *settings_find(const struct settings *s, struct slice name);

/* `name` is in the table. Fails with ST_INVALID and a message about the value, without the name. */
enum status settings_set(struct settings *s, const char *name, const char *text, struct error *err);
bool settings_given(const struct settings *s, const char *name);

/* One NAME=VALUE, from a flag or a file. */
struct assignment {
    const char *name;
    const char *value;
};

/* Takes the next "--name value", "--name=value" or boolean "--name" off the NULL-ended
 * `*arguments`. `tables`, NULL-ended too, say which names there are. */
enum status settings_next_flag(char ***arguments, const struct setting *const *tables,
                               struct assignment *flag, struct error *err);
/* NULL if no table has such a row. */
const struct setting *settings_row(const struct setting *const *tables, struct slice name);

void settings_print_help(const struct setting *table, FILE *out);
