/* The configuration file: a JSON object of flags without their dashes, and perhaps "keyspaces", an
 * array of such objects that each have a "name" and a "protocol" too. */
#include <jansson.h>

#include "base/file.h"
#include "plan.h"

enum {
    FILE_BYTES_MAX = 16 * MIB
};

struct reader {
    const struct setting *const *tables;
    struct arena *memory;
    struct error *err;
};

static const char *keep(const struct reader *r, const char *text)
{
    return (const char *)arena_dup(r->memory, slice_of_string(text)).data;
}

/* As it would be written after a flag; NULL if it cannot be. */
static const char *text_of(const struct reader *r, const json_t *value)
{
    if (json_is_integer(value))
        return (const char *)arena_printf(r->memory, "%lld", json_integer_value(value)).data;
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return json_is_string(value) ? keep(r, json_string_value(value)) : NULL;
}

static enum status read_setting(const struct reader *r, const char *name, json_t *value,
                                struct assignments *out)
{
    const struct setting *row = settings_row(r->tables, slice_of_string(name));
    if (!row || strcmp(name, "config") == 0)
        return error_set(r->err, ST_INVALID, "there is no setting \"%s\"", name);
    bool many = row->type == SETTING_LIST && json_is_array(value);
    for (size_t i = 0; i < (many ? json_array_size(value) : 1); i++) {
        const char *text = text_of(r, many ? json_array_get(value, i) : value);
        if (!text)
            return error_set(r->err, ST_INVALID,
                             "\"%s\" takes a string, a whole number or a boolean", name);
        assignments_add(out, r->memory, (struct assignment){row->name, text});
    }
    return ST_OK;
}

static enum status read_keyspace(const struct reader *r, json_t *object, struct listed_keyspace *k)
{
    if (json_unpack(object, "{ss ss}", "name", &k->name, "protocol", &k->protocol) != 0)
        return error_set(r->err, ST_INVALID,
                         "each keyspace is an object with the strings \"name\" and \"protocol\"");
    k->name = keep(r, k->name);
    k->protocol = keep(r, k->protocol);
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        if (strcmp(name, "name") != 0 && strcmp(name, "protocol") != 0 &&
            read_setting(r, name, value, &k->settings))
            return error_wrap(r->err, "keyspace %s", k->name);
    return ST_OK;
}

static enum status read_keyspaces(const struct reader *r, json_t *array, struct plan_file *file)
{
    file->keyspace_count = json_array_size(array);
    if (!json_is_array(array) || file->keyspace_count > PLAN_KEYSPACES_MAX)
        return error_set(r->err, ST_INVALID, "\"keyspaces\" is an array of up to %d objects",
                         PLAN_KEYSPACES_MAX);
    file->keyspaces = arena_calloc(r->memory, file->keyspace_count, sizeof *file->keyspaces);
    for (size_t i = 0; i < file->keyspace_count; i++)
        if (read_keyspace(r, json_array_get(array, i), &file->keyspaces[i]) != ST_OK)
            return r->err->status;
    return ST_OK;
}

static enum status read_top(const struct reader *r, json_t *top, struct plan_file *file)
{
    if (!json_is_object(top))
        return error_set(r->err, ST_INVALID, "it must hold a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach (top, name, value)
        if (strcmp(name, "keyspaces") == 0 ? read_keyspaces(r, value, file)
                                           : read_setting(r, name, value, &file->settings))
            return r->err->status;
    return ST_OK;
}

enum status plan_file_read(struct plan_file *file, const char *path,
                           const struct setting *const *tables, struct arena *memory,
                           struct error *err)
{
    struct buf text = {0};
    enum status status = file_read_text(path, FILE_BYTES_MAX, &text, err);
    if (status == ST_OK) {
        json_error_t problem;
        json_t *top =
            json_loadb((const char *)text.data, text.len, JSON_REJECT_DUPLICATES, &problem);
        if (!top)
            status = error_set(err, ST_INVALID, "%s:%d:%d: not valid JSON: %s", path, problem.line,
                               problem.column, problem.text);
        else if (read_top(&(struct reader){tables, memory, err}, top, file) != ST_OK)
            status = error_wrap(err, "%s", path);
        json_decref(top);
    }
    buf_fini(&text);
    return status;
}
