#include "net/grpc.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/jute.h"

bool grpc_read_frame(struct slice *bytes, struct grpc_frame *frame)
{
    if (bytes->len < GRPC_PREFIX_BYTES)
        return false;
    struct jute_reader in = jute_reader_of(*bytes, NULL);
    frame->compressed = jute_read_bool(&in);
    frame->len = (uint32_t)jute_read_int(&in);
    frame->message = jute_read_raw(&in, frame->len);
    if (!in.failed)
        *bytes = in.rest;
    return true;
}

void grpc_write_frame(struct buf *out, struct slice message)
{
    buf_reserve(out, GRPC_PREFIX_BYTES + message.len);
    jute_write_bool(out, false);
    jute_write_int(out, (int32_t)message.len);
    buf_append(out, message);
}

void grpc_write_message(struct buf *out, const ProtobufCMessage *message)
{
    jute_write_bool(out, false);
    size_t start = jute_begin_buffer(out);
    protobuf_encode(out, message);
    jute_end_buffer(out, start);
}

struct slice grpc_escape(struct arena *memory, struct slice text)
{
    char *out = arena_alloc(memory, 3 * text.len + 1);
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t c = text.data[i];
        /* HTTP/2 forbids a space at either end of a value. */
        bool plain = c == ' ' ? i > 0 && i + 1 < text.len : c > ' ' && c <= '~' && c != '%';
        len += (size_t)snprintf(out + len, 4, plain ? "%c" : "%%%02X", c);
    }
    out[len] = '\0';
    return slice_of(out, len);
}

struct slice grpc_unescape(struct arena *memory, struct slice text)
{
    uint8_t *out = arena_alloc(memory, text.len + 1);
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        const uint8_t *c = text.data + i;
        if (c[0] == '%' && i + 2 < text.len && isxdigit(c[1]) && isxdigit(c[2])) {
            out[len++] = (uint8_t)strtoul((char[]){(char)c[1], (char)c[2], '\0'}, NULL, 16);
            i += 2;
        } else {
            out[len++] = c[0];
        }
    }
    out[len] = '\0';
    return slice_of(out, len);
}
