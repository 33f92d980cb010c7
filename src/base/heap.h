/* An intrusive min-heap, for deadlines. All zeros is an empty heap, or a node that is in none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap_node {
    uint64_t key;
    size_t place; /* index + 1 */
};

struct heap {
    struct heap_node **nodes;
    size_t count;
    size_t capacity;
};

void heap_fini(struct heap *h);

/* Inserts the node, or moves it if it is in the heap already. */
void heap_set(struct heap *h, struct heap_node *node, uint64_t key);
/* Harmless on a node that is in no heap. */
void heap_remove(struct heap *h, struct heap_node *node);

static inline bool heap_holds(const struct heap_node *node)
{
    return node->place != 0;
}

/* NULL if the heap is empty. */
static inline struct heap_node *heap_least(const struct heap *h)
{
    return h->count ? h->nodes[0] : NULL;
}
