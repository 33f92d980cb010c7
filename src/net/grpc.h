/* What gRPC's server and client share: status codes and message framing. */
#pragma once

#include "base/protobuf.h"

enum grpc_code {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_UNKNOWN = 2,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_NOT_FOUND = 5,
    GRPC_ALREADY_EXISTS = 6,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_ABORTED = 10,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_DATA_LOSS = 15,
    GRPC_UNAUTHENTICATED = 16,
};

enum {
    GRPC_PREFIX_BYTES = 5 /* a flag for compression, and a length */
};

struct grpc_frame {
    bool compressed;
    uint32_t len;
    struct slice message; /* NULL data until all of it is in */
};

/* False until the prefix is in. Takes the frame off `bytes` if it is whole. */
bool grpc_read_frame(struct slice *bytes, struct grpc_frame *frame);
void grpc_write_frame(struct buf *out, struct slice message);
void grpc_write_message(struct buf *out, const ProtobufCMessage *message);

/* For the grpc-message header. A NUL follows the result. */
struct slice grpc_escape(struct arena *memory, struct slice text);
struct slice grpc_unescape(struct arena *memory, struct slice text);
