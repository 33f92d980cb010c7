/* The store in a local directory: a LevelDB and a thread for each shard, shared by handles on any
 * number of event loops. */
#pragma once

#include "net/loop.h"
#include "store/store.h"

struct embedded;

/* Blocks. `shard_count`, of which 0 is the default, and `sorting` are for a new directory. */
struct embedded *embedded_open(const char *path, uint32_t shard_count, enum store_sorting sorting,
                               struct error *err);
/* Every handle has been closed. */
void embedded_close(struct embedded *e);

/* On the loop's thread. */
struct store *embedded_connect(struct embedded *e, struct loop *loop);
