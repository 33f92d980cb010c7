/* The reverse writer's place in the backlog, and its writes. */
#include "etcd/legacy/reverse.h"

#include "base/memory.h"

enum {
    POLL_MS = 10,
    HURRIED_POLL_MS = 1,
    STUCK_RETRY_MS = 1000,
    /* etcd may take a window's Txns out of order, and those that it then refuses are sent again. */
    WINDOW_BYTES = MIB,
};

void etcd_reverse_parse(struct slice effects, struct reverse_transaction *t)
{
    struct jute_reader in = jute_reader_of(effects, NULL);
    struct etcd_version_item v;
    *t = (struct reverse_transaction){.revision = jute_read_long(&in)};
    while (in.rest.len) {
        uint8_t kind = jute_read_byte(&in);
        if (kind == ETCD_ITEM_VERSION && etcd_version_item_decode(&in, &v))
            buf_append(&t->versions, slice_of(&v, sizeof v));
        else if (kind == ETCD_ITEM_GRANT)
            etcd_lease_item_decode(&in, &t->granted);
        else if (kind == ETCD_ITEM_CONTROL)
            jute_read_buffer(&in);
        else
            *(kind == ETCD_ITEM_REVOKE ? &t->revoked : &t->compacted) = jute_read_long(&in);
    }
}

void etcd_reverse_lose_touch(struct etcd_reverse *r, const char *what, const char *why)
{
    etcd_source_blame(r->source, what, why);
    r->legacy->reverse.in_touch = false;
    r->retry_ms = legacy_now_ms(r->legacy) + (r->source->logged_in ? STUCK_RETRY_MS : 0);
    r->ending = MIN(r->ending, ENDING_READ);
}

void etcd_reverse_go_on(struct etcd_reverse *r)
{
    if (list_empty(&r->calls))
        timer_start(&r->timer, 0);
}

/* ---- Finding its place ---- */

static void marker_read(struct etcd_legacy *e, const struct source_answer *a)
{
    struct etcd_reverse *r = e->reverse;
    struct legacy *l = r->legacy;
    if (a->code) {
        etcd_reverse_lose_touch(r, "reading our marker", a->why);
        return;
    }
    struct slice found = etcd_field_of(a->response, FIELD_RANGE_KVS).bytes;
    struct slice text = etcd_field_of(found, FIELD_KV_VALUE).bytes;
    struct reverse_marker marker;
    buf_set(&r->marker, text);
    /* If it has gone, a later attempt has deleted it, and this sequencer is long deposed. */
    bool is_ours = reverse_marker_parse(text).flip == l->flip_revision;
    bool has_gone = r->is_marked && !is_ours;
    r->is_marked |= is_ours;
    r->look_ms = legacy_now_ms(l) + REVERSE_LOOK_MS;
    l->reverse.legacy_revision = etcd_header_field(a->response, FIELD_HEADER_REVISION);
    l->reverse.in_touch = legacy_take_marker(
        l, text, (int64_t)etcd_field_of(found, FIELD_KV_MOD_REVISION).value, &marker);
    if (!l->reverse.in_touch || l->reverse.closed)
        return;
    if (has_gone || marker.position > keyspace_backlog(l->ks, 0).end ||
        l->reverse.legacy_revision < l->flip_revision) {
        etcd_reverse_lose_touch(r, "our marker", "it is not where the reverse writes have left it");
        return;
    }
    r->in_pieces &= l->reverse.position >= marker.position;
    l->reverse.position = MAX(l->reverse.position, marker.position);
    l->reverse.revision = MAX(l->reverse.revision, marker.revision);
    if (l->reverse.position == keyspace_backlog(l->ks, 0).end) {
        l->trouble.status = ST_OK;
        l->reverse.renumbered |= l->reverse.legacy_revision != e->server->kv->revision;
        if (r->ending == ENDING_READ)
            r->ending = l->reverse.renumbered ? ENDING_LIST : ENDING_RENEW;
    }
    etcd_reverse_go_on(r);
}

void etcd_reverse_read_marker(struct etcd_reverse *r)
{
    Etcdserverpb__RangeRequest request = ETCDSERVERPB__RANGE_REQUEST__INIT;
    request.key = protobuf_bytes(slice_of_string(r->key.text));
    etcd_source_call(r->source, &r->calls, "KV/Range", &request.base, 0, marker_read);
}

/* ---- Writes ---- */

/* The sentry would take a revision without the marker for another client's. */
static void own_revision(struct etcd_reverse *r, const struct source_answer *a)
{
    struct legacy *l = r->legacy;
    int64_t revision = etcd_header_field(a->response, FIELD_HEADER_REVISION);
    if (a->code == GRPC_OK)
        stragglers_claim(&l->stragglers, revision, legacy_now_ms(l));
    else if (a->code != GRPC_NOT_FOUND)
        stragglers_doubt(&l->stragglers, legacy_now_ms(l));
}

static void unguarded_done(struct etcd_legacy *e, const struct source_answer *a)
{
    struct etcd_reverse *r = e->reverse;
    /* It exists, it has gone, or it has been compacted: each as it should be. */
    if (a->code && a->code != GRPC_NOT_FOUND && a->code != GRPC_OUT_OF_RANGE &&
        !strstr(a->why, "lease already exists"))
        etcd_reverse_lose_touch(r, "a grant, revoke or compaction", a->why);
    else
        r->legacy->reverse.position = MAX(r->legacy->reverse.position, a->tag);
    r->legacy->reverse.legacy_revision = MAX(r->legacy->reverse.legacy_revision,
                                             etcd_header_field(a->response, FIELD_HEADER_REVISION));
    etcd_reverse_go_on(r);
}

static void revoke_done(struct etcd_legacy *e, const struct source_answer *a)
{
    own_revision(e->reverse, a);
    unguarded_done(e, a);
}

void etcd_reverse_send_unguarded(struct etcd_reverse *r, const struct reverse_transaction *t,
                                 int64_t position)
{
    Etcdserverpb__LeaseGrantRequest grant = ETCDSERVERPB__LEASE_GRANT_REQUEST__INIT;
    Etcdserverpb__LeaseRevokeRequest revoke = ETCDSERVERPB__LEASE_REVOKE_REQUEST__INIT;
    Etcdserverpb__CompactionRequest compact = ETCDSERVERPB__COMPACTION_REQUEST__INIT;
    grant.id = t->granted.id;
    grant.ttl = t->granted.ttl_s;
    revoke.id = t->revoked;
    compact.revision = t->compacted;
    if (grant.id)
        etcd_source_call(r->source, &r->calls, "Lease/LeaseGrant", &grant.base, position,
                         unguarded_done);
    else if (revoke.id)
        etcd_source_call(r->source, &r->calls, "Lease/LeaseRevoke", &revoke.base, position,
                         revoke_done);
    else
        etcd_source_call(r->source, &r->calls, "KV/Compact", &compact.base, position,
                         unguarded_done);
}

/* They have expired there, and have taken their keys with them. */
static void grant_again(struct etcd_reverse *r, int64_t position)
{
    struct jute_reader backlog =
        jute_reader_of(keyspace_backlog(r->legacy->ks, position).bytes, NULL);
    struct reverse_transaction t;
    etcd_reverse_parse(jute_read_buffer(&backlog), &t);
    const struct etcd_version_item *v = (const struct etcd_version_item *)t.versions.data;
    for (size_t i = 0; i < t.versions.len / sizeof *v; i++) {
        const struct kv_lease *ours = kv_find_lease(r->source->server->kv, v[i].lease);
        if (v[i].lease)
            etcd_reverse_send_unguarded(
                r,
                &(struct reverse_transaction){
                    .granted = {v[i].lease, ours ? ours->applied_ttl_s : LEGACY_SILENCE_MS / 1000}},
                0);
    }
    buf_fini(&t.versions);
}

static bool is_refused_for_its_shape(const struct source_answer *a)
{
    return a->code && (strstr(a->why, "too large") || strstr(a->why, "larger than max") ||
                       strstr(a->why, "too many operations") || strstr(a->why, "duplicate key"));
}

/* The tag is the revision that it should make if it is the last piece, and otherwise 0. */
static void piece_done(struct etcd_legacy *e, const struct source_answer *a)
{
    struct etcd_reverse *r = e->reverse;
    struct reverse_status *status = &r->legacy->reverse;
    own_revision(r, a);
    if (a->code == GRPC_NOT_FOUND) {
        grant_again(r, status->position);
    } else if (a->code) {
        etcd_reverse_lose_touch(r, "a write", a->why);
    } else if (a->tag) {
        status->renumbered |= etcd_header_field(a->response, FIELD_HEADER_REVISION) != a->tag;
        status->position++;
        status->revision = a->tag;
        r->in_pieces = false;
    } else {
        r->pieces_done++;
    }
    etcd_reverse_go_on(r);
}

static void send_piece(struct etcd_reverse *r, const struct reverse_transaction *t)
{
    const struct etcd_version_item *v =
        (const struct etcd_version_item *)t->versions.data + r->pieces_done;
    int64_t tag = r->pieces_done + 1 == t->versions.len / sizeof *v ? t->revision : 0;
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    Etcdserverpb__DeleteRangeRequest removal = ETCDSERVERPB__DELETE_RANGE_REQUEST__INIT;
    put.key = removal.key = protobuf_bytes(v->key);
    put.value = protobuf_bytes(v->value);
    put.lease = v->lease;
    etcd_source_call(r->source, &r->calls, v->version ? "KV/Put" : "KV/DeleteRange",
                     v->version ? &put.base : &removal.base, tag, piece_done);
}

static void txn_done(struct etcd_legacy *e, const struct source_answer *a)
{
    struct etcd_reverse *r = e->reverse;
    struct reverse_status *status = &r->legacy->reverse;
    if (a->code == GRPC_NOT_FOUND && a->tag >= status->position) {
        grant_again(r, a->tag);
    } else if (is_refused_for_its_shape(a)) {
        r->in_pieces |= a->tag == r->window_start;
        r->pieces_done = 0;
    } else if (a->code) {
        etcd_reverse_lose_touch(r, "a Txn", a->why);
    } else if (etcd_field_of(a->response, FIELD_TXN_SUCCEEDED).value) {
        r->legacy->trouble.status = ST_OK;
        int64_t revision = r->revisions[a->tag - r->window_start];
        status->renumbered |= etcd_header_field(a->response, FIELD_HEADER_REVISION) != revision;
        r->look_ms = legacy_now_ms(r->legacy) + REVERSE_LOOK_MS;
        r->is_marked = true;
        if (a->tag >= status->position) {
            status->position = a->tag + 1;
            status->revision = revision;
            legacy_format_marker(r->legacy, status->position, revision, false, &r->marker);
        }
    } else if (a->tag == r->window_start) {
        status->in_touch = false; /* an earlier try, or another sequencer, has got through */
    }
    etcd_reverse_go_on(r);
}

/* `marker` goes from what the Txn expects to what it leaves, which is the position after `tag`. */
static void send_txn(struct etcd_reverse *r, const struct reverse_transaction *t, int64_t tag,
                     struct buf *marker,
                     void (*done)(struct etcd_legacy *, const struct source_answer *))
{
    struct arena memory = {0};
    Etcdserverpb__Compare guard = ETCDSERVERPB__COMPARE__INIT;
    Etcdserverpb__TxnRequest txn = ETCDSERVERPB__TXN_REQUEST__INIT;
    guard.key = protobuf_bytes(slice_of_string(r->key.text));
    if (marker->len) { /* otherwise its version is 0 */
        guard.target = ETCDSERVERPB__COMPARE__COMPARE_TARGET__VALUE;
        guard.target_union_case = ETCDSERVERPB__COMPARE__TARGET_UNION_VALUE;
        guard.value = protobuf_bytes(arena_dup(&memory, buf_slice(marker)));
    }
    txn.compare = (Etcdserverpb__Compare *[]){&guard};
    txn.n_compare = 1;
    legacy_format_marker(r->legacy, tag + 1, t->revision, false, marker);
    etcd_add_operations(&txn, r, (const struct etcd_version_item *)t->versions.data,
                        t->versions.len / sizeof(struct etcd_version_item), buf_slice(marker),
                        &memory);
    etcd_source_call(r->source, &r->calls, "KV/Txn", &txn.base, tag, done);
    arena_fini(&memory);
}

static void marked(struct etcd_legacy *e, const struct source_answer *a)
{
    if (a->code)
        etcd_reverse_lose_touch(e->reverse, "writing our marker", a->why);
    e->legacy.reverse.in_touch = false; /* so that it reads what has come of that */
    etcd_reverse_go_on(e->reverse);
}

void etcd_reverse_mark(struct etcd_reverse *r)
{
    const struct reverse_status *status = &r->legacy->reverse;
    send_txn(r, &(struct reverse_transaction){.revision = status->revision}, status->position - 1,
             &r->marker, marked);
}

/* Either a window of Txns, or one other call. */
static void send_next(struct etcd_reverse *r)
{
    struct reverse_status *status = &r->legacy->reverse;
    struct jute_reader backlog =
        jute_reader_of(keyspace_backlog(r->legacy->ks, status->position).bytes, NULL);
    struct buf marker = {0};
    buf_set(&marker, buf_slice(&r->marker));
    r->window_start = status->position;
    bool more = true;
    size_t left_out = backlog.rest.len - MIN(backlog.rest.len, WINDOW_BYTES);
    for (int64_t at = r->window_start;
         more && backlog.rest.len > left_out && at < r->window_start + REVERSE_TXNS_AT_ONCE; at++) {
        struct reverse_transaction t;
        etcd_reverse_parse(jute_read_buffer(&backlog), &t);
        if (etcd_reverse_shares_cluster(r)) /* a lease is granted once a put needs it */
            t.granted.id = t.revoked = t.compacted = 0;
        more = t.versions.len && !t.revoked && !r->in_pieces;
        r->revisions[at - r->window_start] = t.revision;
        if (r->in_pieces && t.versions.data)
            send_piece(r, &t);
        else if (more)
            send_txn(r, &t, at, &marker, txn_done);
        else if (at == r->window_start && (t.granted.id || t.revoked || t.compacted))
            etcd_reverse_send_unguarded(r, &t, at + 1);
        else if (at == r->window_start) { /* users, roles and alarms are not written back */
            r->window_start = ++status->position;
            more = true;
        }
        buf_fini(&t.versions);
    }
    buf_fini(&marker);
}

/* ---- Life ---- */

static void advance(struct timer *timer)
{
    struct etcd_reverse *r = CONTAINER_OF(timer, struct etcd_reverse, timer);
    struct legacy *l = r->legacy;
    uint64_t now_ms = legacy_now_ms(l);
    timer_start(timer, r->ending || l->withheld.wanted ? HURRIED_POLL_MS : POLL_MS);
    if (!r->source->logged_in || l->reverse.fenced)
        return;
    etcd_sentry_advance(r);
    if (l->reverse.looked && !l->reverse.closed)
        etcd_renewals_advance(r);
    if (!list_empty(&r->calls) || now_ms < r->retry_ms)
        return;
    if (!l->reverse.in_touch || now_ms >= r->look_ms)
        etcd_reverse_read_marker(r);
    else if (l->reverse.closed)
        return;
    else if (etcd_reverse_shares_cluster(r) && !r->is_marked) /* which a forced rollback needs */
        etcd_reverse_mark(r);
    else if (l->reverse.position < keyspace_backlog(l->ks, 0).end)
        send_next(r);
    else if (r->ending)
        etcd_ending_advance(r);
}

void etcd_reverse_start(struct legacy *l)
{
    struct etcd_legacy *e = etcd_legacy_of(l);
    struct etcd_reverse *r = e->reverse = xmalloc(sizeof *r);
    *r = (struct etcd_reverse){.source = e,
                               .legacy = l,
                               .key = etcd_marker_of(l->scope),
                               .heard = l->reverse.watched_revision};
    l->reverse.had_gap = false; /* a watch can be resumed */
    list_init(&r->calls);
    timer_init(&r->timer, &l->loop->scheduler, advance);
    timer_start(&r->timer, 0);
}

static void ignore(struct etcd_legacy *e, const struct source_answer *a)
{
    (void)e;
    (void)a;
}

void etcd_reverse_finish(struct legacy *l)
{
    struct etcd_reverse *r = etcd_legacy_of(l)->reverse;
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    legacy_format_marker(l, l->reverse.position, l->reverse.revision, true, &r->marker);
    put.key = protobuf_bytes(slice_of_string(r->key.text));
    put.value = protobuf_bytes(buf_slice(&r->marker));
    etcd_source_call(r->source, &r->source->polls, "KV/Put", &put.base, 0, ignore);
}

void etcd_reverse_stop(struct legacy *l)
{
    struct etcd_reverse *r = etcd_legacy_of(l)->reverse;
    etcd_source_cancel(&r->calls);
    grpc_stream_cancel(&r->renewals);
    grpc_stream_cancel(&r->watch);
    stragglers_fini(&l->stragglers);
    timer_stop(&r->timer);
    buf_fini(&r->marker);
    free(r);
    etcd_legacy_of(l)->reverse = NULL;
}
