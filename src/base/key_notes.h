/* A map that owns its keys, and keeps a number for each. */
#pragma once

#include "base/map.h"

struct key_note {
    int64_t number;
    struct slice key;
};

void key_notes_init(struct map *notes, uint64_t seed);
/* Leaves it empty and usable. */
void key_notes_fini(struct map *notes);
/* Finds the key's note, or adds one with 0. */
struct key_note *key_notes_hold(struct map *notes, struct slice key);
void key_notes_forget(struct map *notes, struct slice key);
/* Forgets those whose numbers are lower. */
void key_notes_forget_below(struct map *notes, int64_t least);

/* For a key that is itself a number. */
static inline struct slice key_notes_key(const int64_t *id)
{
    return slice_of(id, sizeof *id);
}
