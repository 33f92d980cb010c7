/* The calling side of gRPC. The caller bounds its own waits. */
#pragma once

#include "net/grpc.h"
#include "net/http.h"

enum {
    GRPC_CLIENT_MESSAGE_BYTES_MAX = 1024 * MIB
};

/* In the caller's memory. It ends either by grpc_stream_cancel, after which nothing is called, or
 * by `ended`. Callbacks borrow their arguments, and may cancel the stream and free it. */
struct grpc_stream {
    void (*message)(struct grpc_stream *, struct slice bytes);
    /* GRPC_UNAVAILABLE if the connection fails. */
    void (*ended)(struct grpc_stream *, enum grpc_code, const char *why);

    struct http_exchange *exchange; /* NULL unless it is open */
};

void grpc_stream_open(struct grpc_stream *s, struct http_client *client, const char *path,
                      const struct http_header *metadata, size_t count);
void grpc_stream_send(struct grpc_stream *s, const ProtobufCMessage *message);
void grpc_stream_send_bytes(struct grpc_stream *s, struct slice message);
void grpc_stream_end_input(struct grpc_stream *s);
/* Harmless on a stream that is not open. */
void grpc_stream_cancel(struct grpc_stream *s);
