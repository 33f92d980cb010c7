/* A keyspace in a store, opened by a command and not by a proxy. Every call blocks. */
#pragma once

#include "keyspace/dataset.h"
#include "store/open.h"

struct stored_keyspace {
    struct store_options store;
    const char *name;
    const char *prefix; /* as in keyspace_config */
};

/* All or nothing. Returns once the records are written. Without `replace`, it refuses a keyspace
 * that holds data. */
enum status stored_import(const struct stored_keyspace *target, struct dataset *d, bool replace,
                          struct error *err);

/* Fills a new data set with one moment of the keyspace, which on Oxia may be serving. */
enum status stored_read(const struct stored_keyspace *source, struct dataset *d, struct error *err);
