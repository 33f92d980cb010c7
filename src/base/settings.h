/* Named settings, described by a table, so that flags, the environment, configuration files and
 * the manual agree. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/error.h"

#define SETTINGS_VARIABLE_PREFIX "OXBRIDGE_"

enum {
    SETTINGS_MAX = 128, /* rows in one table */
    SETTINGS_NAME_BYTES_MAX = 64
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
    const char *argument; /* for --help, such as "ADDR", or the choices: "delete|keep" */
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
    const char *origins[SETTINGS_MAX]; /* as in settings_set_from */
};

/* Allocates the values, and fills in the defaults. */
void settings_init(struct settings *s, const struct setting *table, size_t values_size,
                   struct arena *memory);

/* NULL if the table has no such row. */
const struct setting *settings_find(const struct settings *s, struct slice name);

/* `name` is in the table. Fails with ST_INVALID and a message about the value, without the name. */
enum status settings_set(struct settings *s, const char *name, const char *text, struct error *err);
/* The same for a value that is not from a flag. `origin` is FILE:LINE or a variable's name. */
enum status settings_set_from(struct settings *s, const char *name, const char *text,
                              const char *origin, struct error *err);
bool settings_given(const struct settings *s, const char *name);

/* Finds the first --flag in the message that one of the NULL-ended `all` has been given, and
 * returns where its value came from. NULL if that is the command line, or there is no such flag. */
const char *settings_origin_of(const struct settings *const *all, const struct error *err);

/* The environment variable of a setting: OXBRIDGE_ZK_LISTEN for zk-listen. */
struct setting_variable {
    char name[sizeof SETTINGS_VARIABLE_PREFIX + SETTINGS_NAME_BYTES_MAX];
    const char *value; /* NULL if it is unset or empty */
};
struct setting_variable settings_variable(const char *name);
/* Fills in those that have not been given. A failure names the variable. */
enum status settings_read_environment(struct settings *s, struct error *err);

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

/* The search for the name that was meant. Set `typed`, and offer each name that there is. Case,
 * leading dashes and _ for - make no difference. */
struct suggestion {
    struct slice typed;
    const char *name; /* NULL while none is close */
    size_t edits;     /* that turn the one into the other */
};
void suggestion_offer(struct suggestion *s, const char *name);
struct suggestion settings_suggest(const struct setting *const *tables, struct slice typed);
/* Ends the message with the name, if there is one, after `dashes`. Returns the error's status. */
enum status suggestion_append(const struct suggestion *s, const char *dashes, struct error *err);

void settings_print_help(const struct setting *table, FILE *out);
