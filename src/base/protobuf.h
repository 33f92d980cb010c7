/* protobuf-c in terms of arenas, buffers and slices. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"
#include "base/buf.h"

/* The message, which lives in the arena; NULL if the bytes are malformed, or nest messages more
 * than PROTOBUF_DEPTH_MAX deep. */
void *protobuf_decode(const ProtobufCMessageDescriptor *type, struct slice bytes,
                      struct arena *arena);

/* Whether one of the message's own strings has a zero byte, at which decoding would cut it. */
bool protobuf_has_nul_in_string(const ProtobufCMessageDescriptor *type, struct slice bytes);

/* protobuf-c recurses once a level, with no limit of its own. */
enum {
    PROTOBUF_DEPTH_MAX = 300
};

void protobuf_encode(struct buf *out, const ProtobufCMessage *message);

static inline struct slice protobuf_slice(ProtobufCBinaryData bytes)
{
    return slice_of(bytes.data, bytes.len);
}

/* Borrows, for a message that is only encoded. */
static inline ProtobufCBinaryData protobuf_bytes(struct slice bytes)
{
    return (ProtobufCBinaryData){bytes.len, (uint8_t *)bytes.data};
}

/* ---- The wire format itself, for hot paths and for work that only descriptors drive ---- */

struct protobuf_field {
    uint32_t number;
    uint64_t value;     /* of a varint */
    struct slice bytes; /* of a field with a length */
};

/* Takes one field off `in`; false at the end, or if it is malformed. */
bool protobuf_read_field(struct slice *in, struct protobuf_field *field);

static inline size_t protobuf_varint_size(uint64_t value)
{
    return (size_t)(70 - __builtin_clzll(value | 1)) / 7;
}

static inline void protobuf_put_varint(uint8_t *to, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *to++ = (uint8_t)value | 0x80;
    *to = (uint8_t)value;
}

static inline void protobuf_write_varint(struct buf *out, uint64_t value)
{
    protobuf_put_varint(buf_extend(out, protobuf_varint_size(value)), value);
}

static inline void protobuf_write_tag(struct buf *out, uint32_t number, ProtobufCWireType type)
{
    protobuf_write_varint(out, (uint64_t)number << 3 | type);
}

/* As in proto3, this and protobuf_write_bytes leave out a value that is zero or empty. */
static inline void protobuf_write_number(struct buf *out, uint32_t number, int64_t value)
{
    if (!value)
        return;
    protobuf_write_tag(out, number, PROTOBUF_C_WIRE_TYPE_VARINT);
    protobuf_write_varint(out, (uint64_t)value);
}

/* An item of a repeated field, which is there even if it is empty. */
static inline void protobuf_write_item(struct buf *out, uint32_t number, struct slice bytes)
{
    protobuf_write_tag(out, number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    protobuf_write_varint(out, bytes.len);
    buf_append(out, bytes);
}

static inline void protobuf_write_bytes(struct buf *out, uint32_t number, struct slice bytes)
{
    if (bytes.len)
        protobuf_write_item(out, number, bytes);
}

/* Begin, append the message's fields, and end with what begin returned. */
static inline size_t protobuf_begin_message(struct buf *out, uint32_t number)
{
    protobuf_write_tag(out, number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    buf_extend(out, 1);
    return out->len;
}

void protobuf_end_message(struct buf *out, size_t start);
