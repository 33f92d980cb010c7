/* Memory that is freed all at once. All zeros is an empty arena. */
#pragma once

#include "base/slice.h"
#include "base/util.h"

struct arena {
    struct arena_block *newest;
    size_t used; /* of the newest block */
};

/* Uninitialised, and aligned for any type. */
void *arena_alloc(struct arena *a, size_t size) __attribute__((returns_nonnull));
void *arena_calloc(struct arena *a, size_t count, size_t size) __attribute__((returns_nonnull));

/* The copy's data is never NULL, and a NUL follows it. */
struct slice arena_dup(struct arena *a, struct slice bytes);
struct slice arena_printf(struct arena *a, const char *format, ...) PRINTF_LIKE(2);

/* Frees everything allocated, but keeps one small block for the next use. */
void arena_reset(struct arena *a);
void arena_fini(struct arena *a);
