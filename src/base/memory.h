/* Allocation that cannot fail: out of memory ends the process, which loses nothing acknowledged.
 * Sizes that come from outside are checked against a limit before they get here. */
#pragma once

#include <stdlib.h>

void *xmalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
char *xstrdup(const char *text) __attribute__((malloc, returns_nonnull));

/* Returns `items`, moved if need be, with room for `count` items. */
void *array_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
    __attribute__((returns_nonnull));
