#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))

#define TEXT_OF(macro) TEXT_OF_TOKENS(macro)
#define TEXT_OF_TOKENS(tokens) #tokens
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define CACHE_LINE_BYTES ((size_t)64)

/* The struct that holds `*pointer` as its `member`. */
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Starts to bring the bytes into the cache. Any address will do, even one that is not mapped. */
static inline void prefetch(const void *start, size_t len)
{
    uintptr_t line = (uintptr_t)start & ~(CACHE_LINE_BYTES - 1);
    for (; line < (uintptr_t)start + len; line += CACHE_LINE_BYTES)
        __builtin_prefetch((const void *)line); /* NOLINT(performance-no-int-to-ptr) */
}
