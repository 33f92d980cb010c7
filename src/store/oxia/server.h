/* Answers Oxia's own gRPC API from a store handle, as the one namespace "default". */
#pragma once

#include "net/rpc.h"
#include "store/store.h"

/* Close the server before the store handle, and free this after it. */
struct oxia_server {
    struct store *store;
    struct http_server *http;
};

enum status oxia_server_listen(struct oxia_server *s, struct loop *loop,
                               const struct address *address, struct error *err);

/* ---- Between server.c and server_streams.c ---- */

enum {
    /* Past this unsent, a call waits for its client. */
    OXIA_UNSENT_BYTES_MAX = 32 * MIB
};

static inline struct store *oxia_store_of(const struct rpc_call *call)
{
    return ((const struct oxia_server *)call->service)->store;
}

/* One that is out of range if there is no such shard. */
static inline uint32_t oxia_shard_number(int64_t id)
{
    return id >= 0 && id < UINT32_MAX ? (uint32_t)id : UINT32_MAX;
}

void oxia_finish(struct rpc_call *call, const struct error *outcome);
void oxia_refuse_indexes(struct rpc_call *call);
void oxia_send_records(struct rpc_call *call, const struct store_record *records,
                       const struct store_get *gets, size_t count);

extern const struct rpc_method oxia_list_method, oxia_scan_method, oxia_notifications_method,
    oxia_sequence_method;
