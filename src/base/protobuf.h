/* protobuf-c in terms of arenas, buffers and slices. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"
#include "base/buf.h"

/* The message, which lives in the arena; NULL if the bytes are malformed, or nest messages more
 * than PROTOBUF_DEPTH_MAX deep. */
void *protobuf_decode(const ProtobufCMessageDescriptor *type, struct slice bytes,
                      struct arena *arena);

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
