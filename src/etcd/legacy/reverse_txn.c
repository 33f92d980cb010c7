/* One revision of ours as one Txn, which has to keep within etcd's 128 operations. */
#include "etcd/legacy/reverse.h"

enum {
    FLAT_MAX = 120,
    GROUP = 60 /* a nested Txn gets what its parent's count leaves */
};

typedef Etcdserverpb__RequestOp Op;

static Op *new_op(struct arena *memory, Etcdserverpb__RequestOp__RequestCase kind,
                  const ProtobufCMessageDescriptor *type)
{
    Op *op = arena_alloc(memory, sizeof *op);
    void *request = arena_alloc(memory, type->sizeof_message);
    etcdserverpb__request_op__init(op);
    protobuf_c_message_init(type, request);
    op->request_case = kind;
    op->request_put = request; /* the members of the union are all pointers */
    return op;
}

static Op *put_op(struct arena *memory, struct slice key, struct slice value, int64_t lease)
{
    Op *op = new_op(memory, ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_PUT, ETCD_TYPE(put_request));
    op->request_put->key = protobuf_bytes(key);
    op->request_put->value = protobuf_bytes(value);
    op->request_put->lease = lease;
    return op;
}

/* Whether one range can take in the next delete too: no key outlived that revision in between. */
static bool extends(const struct etcd_reverse *r, const struct etcd_version_item *last,
                    const struct etcd_version_item *next)
{
    const struct etcd_kv *kv = r->source->server->kv;
    if (last->version || next->version || slice_compare(last->key, next->key) >= 0 ||
        next->mod_revision < kv->compact_revision ||
        !scope_holds_range(r->legacy->scope, (struct key_range){last->key, next->key}))
        return false;
    struct kv_scan scan =
        kv_scan_begin(kv, (struct key_range){last->key, next->key}, next->mod_revision);
    return !kv_scan_next(&scan);
}

void etcd_add_operations(Etcdserverpb__TxnRequest *txn, const struct etcd_reverse *r,
                         const struct etcd_version_item *versions, size_t count,
                         struct slice marker, struct arena *memory)
{
    Op **ops = arena_calloc(memory, count + 1, sizeof(Op *));
    size_t n = 0;
    for (size_t i = 0; i < count; i++) {
        const struct etcd_version_item *v = &versions[i];
        if (v->version) {
            ops[n++] = put_op(memory, v->key, v->value, v->lease);
        } else if (i && count > FLAT_MAX && extends(r, v - 1, v)) {
            /* With the NUL that follows the copy. */
            ops[n - 1]->request_delete_range->range_end =
                protobuf_bytes(slice_of(arena_dup(memory, v->key).data, v->key.len + 1));
        } else {
            ops[n] = new_op(memory, ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_DELETE_RANGE,
                            ETCD_TYPE(delete_range_request));
            ops[n++]->request_delete_range->key = protobuf_bytes(v->key);
        }
    }
    ops[n++] = put_op(memory, slice_of_string(r->key.text), marker, 0);
    txn->success = n <= FLAT_MAX ? ops : arena_calloc(memory, n / GROUP + 1, sizeof(Op *));
    txn->n_success = n <= FLAT_MAX ? n : 0;
    for (size_t first = 0; n > FLAT_MAX && first < n; first += GROUP) {
        Op *group =
            new_op(memory, ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_TXN, ETCD_TYPE(txn_request));
        group->request_txn->success = ops + first;
        group->request_txn->n_success = MIN(n - first, GROUP);
        txn->success[txn->n_success++] = group;
    }
}
