/* A queue of byte strings, each written in place. All zeros is an empty one. */
#pragma once

#include "base/jute.h"

struct spool {
    struct buf bytes;
    size_t taken;
    size_t open;
};

static inline bool spool_empty(const struct spool *s)
{
    return s->taken == s->bytes.len;
}

/* Append the string to what this returns, and then call spool_end. */
static inline struct buf *spool_begin(struct spool *s)
{
    if (s->taken > s->bytes.len / 2) {
        buf_consume(&s->bytes, s->taken);
        s->taken = 0;
    }
    s->open = jute_begin_buffer(&s->bytes);
    return &s->bytes;
}

static inline void spool_end(struct spool *s)
{
    jute_end_buffer(&s->bytes, s->open);
}

/* The oldest, borrowed until the next spool_begin. */
static inline struct slice spool_take(struct spool *s)
{
    struct jute_reader in = jute_reader_of(slice_skip(buf_slice(&s->bytes), s->taken), NULL);
    struct slice string = jute_read_buffer(&in);
    s->taken = s->bytes.len - in.rest.len;
    return string;
}

static inline void spool_fini(struct spool *s)
{
    buf_fini(&s->bytes);
    s->taken = 0;
}
