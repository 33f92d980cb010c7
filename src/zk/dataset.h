#pragma once

#include "keyspace/dataset.h"

extern const struct dataset_ops zk_dataset;

/* dataset_scope_of, except that the built-in nodes stay, and a quota goes with its subtree. */
enum scope zk_scope_of(const struct dataset *d, struct slice path);
/* compare.c */
void zk_compare(const struct dataset *left, const struct dataset *right, struct differences *all);
