/* A hash set of items that carry their own keys. It does not own them.
 *
 * Open addressing with linear probing. A slot keeps its item's hash, so a probe touches only the
 * item that matches, and growing touches none. */
#pragma once

#include "base/slice.h"

typedef struct slice (*map_key_fn)(const void *item);

struct map {
    struct map_slot *slots;
    size_t capacity; /* 0 or a power of two */
    size_t count;
    map_key_fn key_of;
    uint64_t seed;
};

/* Where clients choose the keys, `seed` must be one that they cannot guess. */
void map_init(struct map *m, map_key_fn key_of, uint64_t seed);
/* Leaves the map empty and usable. */
void map_fini(struct map *m);

/* NULL if absent. */
void *map_get(const struct map *m, struct slice key);
/* The item's key must be absent. */
void map_add(struct map *m, void *item);
/* The item must be present. */
void map_remove(struct map *m, const void *item);

/* The same for a caller that has the hash already. A map uses its low 32 bits. */
uint64_t map_hash(uint64_t seed, struct slice key);
void *map_get_hashed(const struct map *m, struct slice key, uint64_t hash);
void map_add_hashed(struct map *m, void *item, uint64_t hash);
void map_remove_hashed(struct map *m, const void *item, uint64_t hash);

/* For prefetching. The second touches no item, so what it finds is only likely to be the one. */
void map_prefetch(const struct map *m, uint64_t hash);
void *map_guess(const struct map *m, uint64_t hash);

/* The next item from `*position`, which starts at 0; NULL at the end. */
void *map_next(const struct map *m, size_t *position);

/* Sets the caller's variable `item` to each item in turn. The body must not change the map. */
#define map_for_each(item, map)                                                                    \
    for (size_t item##_position = 0; ((item) = map_next(map, &item##_position));)
