/* A growing byte buffer. All zeros is an empty one. Growing moves the bytes. */
#pragma once

#include "base/slice.h"
#include "base/util.h"

struct buf {
    uint8_t *data;
    size_t len;
    size_t capacity;
};

/* Frees the memory and leaves an empty buffer. */
void buf_fini(struct buf *b);

/* Empties the buffer, and keeps its memory unless that is more than `keep_bytes`. */
void buf_clear(struct buf *b, size_t keep_bytes);

/* Makes room for `extra` bytes after the end, and returns where they go. */
uint8_t *buf_reserve(struct buf *b, size_t extra) __attribute__((returns_nonnull));

/* Removes the first `count` bytes. */
void buf_consume(struct buf *b, size_t count);

/* Appends text. A NUL follows it, which `len` does not count. */
void buf_printf(struct buf *b, const char *format, ...) PRINTF_LIKE(2);

/* Adds `count` uninitialised bytes, and returns them. */
static inline uint8_t *buf_extend(struct buf *b, size_t count)
{
    uint8_t *end =
        b->data && b->capacity - b->len >= count ? b->data + b->len : buf_reserve(b, count);
    b->len += count;
    return end;
}

static inline void buf_append(struct buf *b, struct slice bytes)
{
    slice_copy(buf_extend(b, bytes.len), bytes);
}

static inline struct slice buf_slice(const struct buf *b)
{
    return slice_of(b->data, b->len);
}

/* `bytes` are not the buffer's own. */
static inline void buf_set(struct buf *b, struct slice bytes)
{
    b->len = 0;
    buf_append(b, bytes);
}

static inline void buf_swap(struct buf *a, struct buf *b)
{
    struct buf kept = *a;
    *a = *b;
    *b = kept;
}
