/* A forced rollback. Every reverse write goes by the marker's value, so none follows this one. The
 * rest keeps clients from trusting what they have seen and the legacy cluster lacks: it ends the
 * leases that their locks hang on, passes their revisions, and compacts those away. */
#include "etcd/client/client.h"
#include "etcd/dataset.h"
#include "etcd/model/kv.h"

enum {
    TRIES = 1000, /* while a proxy goes on writing */
    PUTS_AT_ONCE = 128,
};

struct fencing {
    struct fence *fence;
    struct etcd_reader reader;
    struct arena memory;
    struct slice key;
    int64_t changed; /* the marker's revision; 0 if there is none */
    struct error *err;
    size_t puts_owed;
};

struct pending_put {
    struct grpc_stream stream;
    struct fencing *fencing;
};

static const void *call(struct fencing *f, const char *method, const ProtobufCMessage *request,
                        const ProtobufCMessageDescriptor *type)
{
    return etcd_reader_call(&f->reader, method, request, type, &f->memory, f->err);
}

/* Those of all scopes. */
static enum status read_markers(struct fencing *f)
{
    Etcdserverpb__RangeRequest request = ETCDSERVERPB__RANGE_REQUEST__INIT;
    request.key = protobuf_bytes(SLICE(ETCD_REVERSE_MARKER));
    request.range_end = protobuf_bytes(SLICE(ETCD_REVERSE_MARKER "."));
    const Etcdserverpb__RangeResponse *r =
        call(f, "KV/Range", &request.base, &etcdserverpb__range_response__descriptor);
    if (!r || !r->header)
        return r ? error_set(f->err, ST_INVALID, "its answer has no header") : f->err->status;
    f->fence->legacy_revision = r->header->revision;
    f->fence->marker = (struct reverse_marker){0};
    f->changed = 0;
    for (size_t i = 0; i < r->n_kvs; i++) {
        if (slice_equal(protobuf_slice(r->kvs[i]->key), f->key)) {
            f->fence->marker = reverse_marker_parse(protobuf_slice(r->kvs[i]->value));
            f->changed = r->kvs[i]->mod_revision;
        }
    }
    if (!f->changed && (r->n_kvs || scope_is_partial(f->fence->scope)))
        return error_set(f->err, ST_INVALID,
                         "it has no marker of a cutover with this --include and --exclude");
    return ST_OK;
}

static Etcdserverpb__PutRequest put_of_marker(struct fencing *f)
{
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    struct buf text = {0};
    reverse_marker_format(&f->fence->marker, &text);
    put.key = protobuf_bytes(f->key);
    put.value = protobuf_bytes(arena_dup(&f->memory, buf_slice(&text)));
    buf_fini(&text);
    return put;
}

static enum status fence_marker(struct fencing *f)
{
    for (int tries = 0; tries < TRIES; tries++) {
        if (read_markers(f) != ST_OK)
            return f->err->status;
        if (f->fence->marker.fenced)
            return ST_OK;
        f->fence->marker.fenced = true;
        Etcdserverpb__PutRequest put = put_of_marker(f);
        Etcdserverpb__Compare guard = ETCDSERVERPB__COMPARE__INIT;
        Etcdserverpb__RequestOp op = ETCDSERVERPB__REQUEST_OP__INIT;
        Etcdserverpb__TxnRequest txn = ETCDSERVERPB__TXN_REQUEST__INIT;
        guard.key = put.key;
        guard.target = ETCDSERVERPB__COMPARE__COMPARE_TARGET__MOD;
        guard.target_union_case = ETCDSERVERPB__COMPARE__TARGET_UNION_MOD_REVISION;
        guard.mod_revision = f->changed;
        op.request_case = ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_PUT;
        op.request_put = &put;
        txn.compare = (Etcdserverpb__Compare *[]){&guard};
        txn.success = (Etcdserverpb__RequestOp *[]){&op};
        txn.n_compare = txn.n_success = 1;
        const Etcdserverpb__TxnResponse *r =
            call(f, "KV/Txn", &txn.base, &etcdserverpb__txn_response__descriptor);
        if (!r || r->succeeded)
            return r ? ST_OK : f->err->status;
    }
    return error_set(f->err, ST_CONFLICT,
                     "a proxy is still writing to it: use `migrate rollback` without --force");
}

/* ---- Leases ---- */

static enum status end_lease(struct fencing *f, int64_t id)
{
    Etcdserverpb__LeaseTimeToLiveRequest question = ETCDSERVERPB__LEASE_TIME_TO_LIVE_REQUEST__INIT;
    Etcdserverpb__LeaseRevokeRequest revoke = ETCDSERVERPB__LEASE_REVOKE_REQUEST__INIT;
    question.id = revoke.id = id;
    question.keys = true;
    bool is_ours = !scope_is_partial(f->fence->scope);
    if (!is_ours) {
        const Etcdserverpb__LeaseTimeToLiveResponse *r =
            call(f, "Lease/LeaseTimeToLive", &question.base,
                 &etcdserverpb__lease_time_to_live_response__descriptor);
        if (!r)
            return f->err->status;
        for (size_t i = 0; i < r->n_keys; i++)
            is_ours |= scope_of(f->fence->scope, protobuf_slice(r->keys[i])) == SCOPE_INSIDE;
    }
    if (is_ours && call(f, "Lease/LeaseRevoke", &revoke.base, &etcdserverpb__empty__descriptor))
        f->fence->leases_ended++;
    else if (is_ours && f->reader.code != GRPC_NOT_FOUND)
        return f->err->status;
    return ST_OK;
}

static enum status end_leases(struct fencing *f)
{
    const Etcdserverpb__Empty nothing = ETCDSERVERPB__EMPTY__INIT;
    const Etcdserverpb__LeaseLeasesResponse *r = call(
        f, "Lease/LeaseLeases", &nothing.base, &etcdserverpb__lease_leases_response__descriptor);
    for (size_t i = 0; r && i < r->n_leases; i++)
        if (end_lease(f, r->leases[i]->id) != ST_OK)
            return f->err->status;
    return r ? ST_OK : f->err->status;
}

/* ---- Revisions ---- */

static void put_answered(struct grpc_stream *stream, struct slice response)
{
    (void)stream;
    (void)response;
}

static void put_ended(struct grpc_stream *stream, enum grpc_code code, const char *why)
{
    struct fencing *f = CONTAINER_OF(stream, struct pending_put, stream)->fencing;
    f->puts_owed--;
    if (code)
        error_set(f->err, ST_UNAVAILABLE, "%s", why);
}

static bool owes_no_puts(void *fencing)
{
    return !((struct fencing *)fencing)->puts_owed;
}

static enum status put_marker(struct fencing *f, uint64_t times)
{
    const struct http_header token = {SLICE("token"), buf_slice(&f->reader.token)};
    const Etcdserverpb__PutRequest put = put_of_marker(f);
    struct pending_put puts[PUTS_AT_ONCE];
    f->err->status = ST_OK;
    while (times && f->err->status == ST_OK) {
        size_t count = f->puts_owed = MIN(times, PUTS_AT_ONCE);
        for (struct pending_put *p = puts; p != puts + count; p++, times--) {
            *p = (struct pending_put){{.message = put_answered, .ended = put_ended}, f};
            grpc_stream_open(&p->stream, &f->reader.http, "/etcdserverpb.KV/Put", &token,
                             token.value.len > 0);
            grpc_stream_send(&p->stream, &put.base);
            grpc_stream_end_input(&p->stream);
        }
        if (!loop_run_until(f->reader.http.loop, owes_no_puts, f, DATASET_SILENCE_MS))
            error_set(f->err, ST_UNAVAILABLE, "it has stopped answering");
        for (size_t i = 0; i < count; i++)
            grpc_stream_cancel(&puts[i].stream);
    }
    return f->err->status ? f->err->status : read_markers(f);
}

/* Other applications have their own use for the history. */
static enum status compact_if_whole(struct fencing *f)
{
    Etcdserverpb__CompactionRequest request = ETCDSERVERPB__COMPACTION_REQUEST__INIT;
    request.revision = f->fence->legacy_revision;
    return scope_is_partial(f->fence->scope) ||
                   call(f, "KV/Compact", &request.base, &etcdserverpb__empty__descriptor) ||
                   f->reader.code == GRPC_OUT_OF_RANGE
               ? ST_OK
               : f->err->status;
}

static enum status take_over(struct fencing *f)
{
    struct fence *fence = f->fence;
    if (read_markers(f) != ST_OK)
        return f->err->status;
    if (fence->marker.settled)
        return ST_OK;
    if (!fence->confirm(fence))
        return error_set(f->err, ST_CONFLICT, "nothing has been changed");
    if (fence_marker(f) != ST_OK)
        return f->err->status;
    /* Locks keep their order only under the numbers that their holders know. */
    bool locks_hold = fence->marker.exact && !scope_is_partial(fence->scope) &&
                      f->changed == fence->marker.revision;
    uint64_t behind = (uint64_t)MAX(fence->marker.revision - fence->legacy_revision, 0);
    if ((!locks_hold && end_leases(f)) || put_marker(f, behind + fence->bump) ||
        compact_if_whole(f))
        return f->err->status;
    fence->marker.settled = true;
    return put_marker(f, 1);
}

enum status etcd_fence(struct fence *fence, const struct endpoint *to, struct error *err)
{
    struct etcd_marker_key key = etcd_marker_of(fence->scope);
    struct fencing f = {.fence = fence, .key = slice_of_string(key.text), .err = err};
    enum status status = etcd_reader_open(&f.reader, to, fence->login, err);
    if (status == ST_OK)
        status = take_over(&f);
    etcd_reader_close(&f.reader);
    arena_fini(&f.memory);
    return status;
}
