/* A store for simulations: the embedded store's shards, in memory, behind handles that do all that
 * store/store.h allows. A request may be lost, take effect late, be answered late, or fail though
 * it has worked. An append may get the next one's answer, and a read may come from a deposed
 * leader. */
#pragma once

#include "base/scheduler.h"
#include "store/embedded/shard.h"

enum {
    SIM_SHARDS = 3
};

/* A shard's former leader, which serves reads to those that have not since written or been
 * notified. */
struct sim_deposed {
    leveldb_t *db; /* NULL if there has been none */
    uint64_t number;
    uint64_t until_ms;
};

struct sim_store {
    struct scheduler *scheduler;
    struct shard shards[SIM_SHARDS];
    struct sim_deposed deposed[SIM_SHARDS];
    uint64_t random;
    uint64_t fault_permille;
    struct list late_writes;
    struct list subscribers;
    struct timer tick;
    size_t most_keys_changed; /* by one write */
};

void sim_store_init(struct sim_store *s, struct scheduler *scheduler, uint64_t seed);
void sim_store_fini(struct sim_store *s);

/* Its callbacks run on `scheduler`. */
struct store *sim_store_connect(struct sim_store *s, struct scheduler *scheduler);
/* While it is cut off, a handle's requests fail, and its writes may land later. */
void sim_store_cut_off(struct store *handle, bool cut_off);

uint32_t sim_store_route(struct slice key);
/* Directly, as a native client would. The record is borrowed from `memory`. */
bool sim_store_get(struct sim_store *s, struct slice key, struct arena *memory,
                   struct store_record *record);
/* The first record, on any shard, whose key starts with `prefix`. */
bool sim_store_find(struct sim_store *s, struct slice prefix, struct arena *memory,
                    struct store_record *record);
/* With a NULL value it deletes. */
enum status sim_store_set(struct sim_store *s, struct slice key, const struct slice *value,
                          const int64_t *expected);
