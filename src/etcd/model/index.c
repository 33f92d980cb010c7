#include "etcd/model/index.h"

#include "base/memory.h"

enum {
    LEAF_KEYS = 254
};

/* Never empty. */
struct index_leaf {
    size_t count;
    struct record *keys[LEAF_KEYS];
};

void index_fini(struct key_index *x)
{
    for (size_t i = 0; i < x->leaf_count; i++)
        free(x->leaves[i]);
    free(x->leaves);
    *x = (struct key_index){0};
}

/* In the last leaf that starts at or below the key, so the slot may be just past its end. */
struct index_cursor index_seek(const struct key_index *x, struct slice key)
{
    struct index_cursor at = {.index = x};
    if (!x->leaf_count)
        return at;
    for (size_t end = x->leaf_count; end - at.leaf > 1;) {
        size_t middle = (at.leaf + end) / 2;
        if (slice_compare(record_key(x->leaves[middle]->keys[0]), key) <= 0)
            at.leaf = middle;
        else
            end = middle;
    }
    const struct index_leaf *leaf = x->leaves[at.leaf];
    for (size_t end = leaf->count; at.slot < end;) {
        size_t middle = (at.slot + end) / 2;
        if (slice_compare(record_key(leaf->keys[middle]), key) < 0)
            at.slot = middle + 1;
        else
            end = middle;
    }
    return at;
}

struct record *index_next(struct index_cursor *at)
{
    const struct key_index *x = at->index;
    if (at->leaf < x->leaf_count && at->slot == x->leaves[at->leaf]->count) {
        at->leaf++;
        at->slot = 0;
    }
    return at->leaf < x->leaf_count ? x->leaves[at->leaf]->keys[at->slot++] : NULL;
}

static struct index_leaf *add_leaf(struct key_index *x, size_t place)
{
    const size_t pointer = sizeof(struct index_leaf *);
    x->leaves = array_reserve(x->leaves, &x->capacity, x->leaf_count + 1, pointer);
    memmove(x->leaves + place + 1, x->leaves + place, (x->leaf_count++ - place) * pointer);
    x->leaves[place] = xmalloc(sizeof(struct index_leaf));
    x->leaves[place]->count = 0;
    return x->leaves[place];
}

void index_insert(struct key_index *x, struct record *r)
{
    const size_t pointer = sizeof(struct record *);
    struct index_cursor at = index_seek(x, record_key(r));
    struct index_leaf *leaf = x->leaf_count ? x->leaves[at.leaf] : add_leaf(x, 0);
    if (leaf->count == LEAF_KEYS) {
        /* Keys that come in order leave full leaves behind them. */
        bool appending = at.slot == LEAF_KEYS && at.leaf + 1 == x->leaf_count;
        size_t kept = appending ? LEAF_KEYS : LEAF_KEYS / 2;
        struct index_leaf *upper = add_leaf(x, at.leaf + 1);
        upper->count = LEAF_KEYS - kept;
        memcpy(upper->keys, leaf->keys + kept, upper->count * pointer);
        leaf->count = kept;
        if (at.slot >= kept) {
            leaf = upper;
            at.slot -= kept;
        }
    }
    memmove(leaf->keys + at.slot + 1, leaf->keys + at.slot, (leaf->count++ - at.slot) * pointer);
    leaf->keys[at.slot] = r;
}

static void drop_leaf(struct key_index *x, size_t place)
{
    free(x->leaves[place]);
    memmove(x->leaves + place, x->leaves + place + 1,
            (--x->leaf_count - place) * sizeof(struct index_leaf *));
}

void index_remove(struct key_index *x, const struct record *r)
{
    const size_t pointer = sizeof(struct record *);
    struct index_cursor at = index_seek(x, record_key(r));
    struct index_leaf *leaf = x->leaves[at.leaf];
    memmove(leaf->keys + at.slot, leaf->keys + at.slot + 1, (--leaf->count - at.slot) * pointer);
    struct index_leaf *lower = at.leaf ? x->leaves[at.leaf - 1] : NULL;
    if (lower && lower->count + leaf->count <= LEAF_KEYS / 2) {
        memcpy(lower->keys + lower->count, leaf->keys, leaf->count * pointer);
        lower->count += leaf->count;
        leaf->count = 0;
    }
    if (!leaf->count)
        drop_leaf(x, at.leaf);
}
