/* JSON as the gateway and tokens write it. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

static inline int etcd_append_json_piece(const char *piece, size_t len, void *out)
{
    buf_append(out, slice_of(piece, len));
    return 0;
}

/* Takes `value`, and appends it without spaces. NULL appends nothing. */
static inline void etcd_write_json(struct buf *out, json_t *value)
{
    json_dump_callback(value, etcd_append_json_piece, out, JSON_COMPACT);
    json_decref(value);
}
