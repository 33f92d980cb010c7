/* A store for simulations: the embedded store's shards, driven by a simulated clock through handles
 * that delay, lose and misdeliver as Oxia can. */
#pragma once

#include "base/scheduler.h"
#include "store/embedded/shard.h"
#include "support/scratch.h"

enum {
    SIM_SHARDS = 3
};

struct sim_store {
    struct scheduler *scheduler;
    struct scratch scratch;
    struct shard shards[SIM_SHARDS];
    uint64_t random;
    uint64_t fault_permille;
    struct list late_writes;
    struct list subscribers;
    struct timer tick;
};

void sim_store_init(struct sim_store *s, struct scheduler *scheduler, uint64_t seed);
void sim_store_fini(struct sim_store *s);

struct store *sim_store_connect(struct sim_store *s);
/* While it is cut off, a handle's requests fail, and its writes may land later. */
void sim_store_cut_off(struct store *handle, bool cut_off);

/* Directly, as a native client would. The record is borrowed from `memory`. */
bool sim_store_get(struct sim_store *s, struct slice key, struct arena *memory,
                   struct store_record *record);
/* The first record, on any shard, whose key starts with `prefix`. */
bool sim_store_find(struct sim_store *s, struct slice prefix, struct arena *memory,
                    struct store_record *record);
/* With a NULL value it deletes. */
enum status sim_store_set(struct sim_store *s, struct slice key, const struct slice *value,
                          const int64_t *expected);
