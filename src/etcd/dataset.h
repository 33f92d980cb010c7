#pragma once

#include "keyspace/dataset.h"

extern const struct dataset_ops etcd_dataset;

/* compare.c */
void etcd_compare(const struct dataset *left, const struct dataset *right, struct differences *all);
