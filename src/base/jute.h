/* The primitives under the codecs generated from the .jute schemas.
 *
 * Integers are big-endian and of fixed width. A buffer or string is an int length and the bytes, a
 * vector an int count and the items; -1 is null, which a slice shows as NULL data. Decoding copies
 * nothing: slices borrow from the input. */
#pragma once

#include <endian.h>

#include "base/arena.h"
#include "base/buf.h"

/* A read past the end sets `failed` and yields zeros, so a caller checks once, at the end. */
struct jute_reader {
    struct slice rest;
    struct arena *arena; /* for vectors; may be NULL if there are none */
    bool failed;
};

static inline struct jute_reader jute_reader_of(struct slice bytes, struct arena *arena)
{
    return (struct jute_reader){.rest = bytes, .arena = arena};
}

static inline struct slice jute_read_raw(struct jute_reader *in, size_t len)
{
    if (in->rest.len < len) {
        in->failed = true;
        in->rest.len = 0;
        return (struct slice){0};
    }
    struct slice bytes = slice_of(in->rest.data, len);
    in->rest = slice_skip(in->rest, len);
    return bytes;
}

static inline uint8_t jute_read_byte(struct jute_reader *in)
{
    struct slice bytes = jute_read_raw(in, 1);
    return bytes.len ? bytes.data[0] : 0;
}

static inline bool jute_read_bool(struct jute_reader *in)
{
    return jute_read_byte(in) != 0;
}

static inline int32_t jute_read_int(struct jute_reader *in)
{
    uint32_t value = 0;
    slice_copy(&value, jute_read_raw(in, sizeof value));
    return (int32_t)be32toh(value);
}

static inline int64_t jute_read_long(struct jute_reader *in)
{
    uint64_t value = 0;
    slice_copy(&value, jute_read_raw(in, sizeof value));
    return (int64_t)be64toh(value);
}

static inline struct slice jute_read_buffer(struct jute_reader *in)
{
    int32_t len = jute_read_int(in);
    return len == -1 || in->failed ? (struct slice){0} : jute_read_raw(in, (uint32_t)len);
}

/* Reads a count and allocates the items, but only if the input is long enough to hold them. */
void *jute_read_vector(struct jute_reader *in, int32_t *count, size_t item_size,
                       size_t item_least_bytes);

static inline void jute_write_byte(struct buf *out, uint8_t value)
{
    *buf_extend(out, 1) = value;
}

static inline void jute_write_bool(struct buf *out, bool value)
{
    jute_write_byte(out, value);
}

static inline void jute_write_int(struct buf *out, int32_t value)
{
    uint32_t encoded = htobe32((uint32_t)value);
    buf_append(out, slice_of(&encoded, sizeof encoded));
}

static inline void jute_write_long(struct buf *out, int64_t value)
{
    uint64_t encoded = htobe64((uint64_t)value);
    buf_append(out, slice_of(&encoded, sizeof encoded));
}

static inline void jute_write_buffer(struct buf *out, struct slice bytes)
{
    jute_write_int(out, bytes.data ? (int32_t)bytes.len : -1);
    if (bytes.data)
        buf_append(out, bytes);
}

/* A buffer written in place: begin, append its bytes, then end with what begin returned. */
static inline size_t jute_begin_buffer(struct buf *out)
{
    jute_write_int(out, 0);
    return out->len;
}

/* Overwrites the int that ends at `end`, such as a count that was not known when it was written. */
static inline void jute_patch_int(struct buf *out, size_t end, int32_t value)
{
    uint32_t encoded = htobe32((uint32_t)value);
    memcpy(out->data + end - sizeof encoded, &encoded, sizeof encoded);
}

static inline void jute_end_buffer(struct buf *out, size_t start)
{
    jute_patch_int(out, start, (int32_t)(out->len - start));
}
