#pragma once

#include "keyspace/dataset.h"
#include "zk/model/path.h"

extern const struct dataset_ops zk_dataset;

/* scope_of, except that the built-in nodes stay, and a quota goes with its subtree. */
enum scope zk_scope_of(const struct key_scope *s, struct slice path);

struct zk_marker_path {
    char text[sizeof ZK_REVERSE_MARKER + SCOPE_SUFFIX_BYTES];
};

struct zk_marker_path zk_reverse_marker_of(const struct key_scope *s);

/* compare.c */
void zk_compare(const struct dataset *left, const struct dataset *right, struct differences *all);
