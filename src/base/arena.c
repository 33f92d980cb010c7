#include "base/arena.h"

#include <assert.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

enum {
    FIRST_BLOCK_BYTES = 1520, /* enough for a small gRPC call */
    GROWN_BLOCK_BYTES_MAX = 64 * KIB
};

struct arena_block {
    struct arena_block *older;
    size_t size;
    alignas(max_align_t) uint8_t bytes[];
};

static void add_block(struct arena *a, size_t least)
{
    size_t size = a->newest ? MIN(a->newest->size * 2, GROWN_BLOCK_BYTES_MAX) : FIRST_BLOCK_BYTES;
    size = MAX(size, least);
    struct arena_block *block = xmalloc(sizeof *block + size);
    block->older = a->newest;
    block->size = size;
    ASAN_POISON_MEMORY_REGION(block->bytes, size);
    a->newest = block;
    a->used = 0;
}

void *arena_alloc(struct arena *a, size_t size)
{
    size_t padded = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!a->newest || a->newest->size - a->used < padded)
        add_block(a, padded);
    void *memory = a->newest->bytes + a->used;
    a->used += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

void *arena_calloc(struct arena *a, size_t count, size_t size)
{
    assert(size == 0 || count <= SIZE_MAX / size);
    return memset(arena_alloc(a, count * size), 0, count * size);
}

struct slice arena_dup(struct arena *a, struct slice bytes)
{
    uint8_t *copy = arena_alloc(a, bytes.len + 1);
    slice_copy(copy, bytes);
    copy[bytes.len] = 0;
    return slice_of(copy, bytes.len);
}

struct slice arena_printf(struct arena *a, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    assert(len >= 0);

    char *text = arena_alloc(a, (size_t)len + 1);
    va_start(arguments, format);
    vsnprintf(text, (size_t)len + 1, format, arguments);
    va_end(arguments);
    return slice_of(text, (size_t)len);
}

void arena_reset(struct arena *a)
{
    struct arena_block *kept = a->newest;
    if (!kept || kept->size > GROWN_BLOCK_BYTES_MAX) {
        arena_fini(a);
        return;
    }
    a->newest = kept->older;
    arena_fini(a);
    kept->older = NULL;
    ASAN_POISON_MEMORY_REGION(kept->bytes, kept->size);
    a->newest = kept;
}

void arena_fini(struct arena *a)
{
    while (a->newest) {
        struct arena_block *block = a->newest;
        a->newest = block->older;
        free(block);
    }
    a->used = 0;
}
