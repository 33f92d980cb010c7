/* Replays the backlog on the legacy cluster, one revision for each of ours, and keeps its leases
 * alive. Each Txn compares and moves the marker, so a crash repeats nothing, two sequencers cannot
 * both write, and one that overtakes another does nothing and is sent again. Grants, revokes and
 * compactions cannot be guarded, and are harmless to repeat. Nor can the keys of a revision that
 * etcd refuses as one Txn, which go one by one.
 *
 * If the numbers part, as when a lease expires there, locks cannot be trusted to keep their order.
 * A rollback then revokes every lease and compacts, so that clients start afresh. */
#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "etcd/legacy/legacy.h"

enum {
    POLL_MS = 10,
    RENEWAL_MS = 500,
    STUCK_RETRY_MS = 1000,
    TXNS_AT_ONCE = 32,
    LOOK_AHEAD_BYTES = 4 * MIB, /* for leases that are yet to be revoked there */
};

enum ending {
    ENDING_NOT_YET,
    ENDING_READ,    /* the revision */
    ENDING_LIST,    /* the leases, in order to revoke them */
    ENDING_ADVANCE, /* the revision past ours */
    ENDING_RENEW,
    ENDING_WAIT, /* for the renewals */
};

struct etcd_reverse {
    struct etcd_legacy *source;
    struct legacy *legacy;
    struct timer timer;
    struct list calls;
    struct buf marker; /* its value there; empty if it has none */
    int64_t window_start;
    bool in_pieces; /* the next transaction */
    size_t pieces_done;
    uint64_t
        look_ms; /* when its revision is next compared with ours, while there is nothing to write */
    int64_t revisions[TXNS_AT_ONCE]; /* that the Txns on their way should make */
    int64_t legacy_revision;
    uint64_t retry_ms;
    enum ending ending;

    struct grpc_stream renewals;
    size_t renewals_owed;
    uint64_t renewal_ms, renewed_ms, renewal_count;
};

/* What one transaction of the backlog does. */
struct transaction {
    int64_t revision;
    struct buf versions; /* an array of etcd_version_item */
    struct etcd_lease_item granted;
    int64_t revoked, compacted;
};

static void parse(struct slice effects, struct transaction *t)
{
    struct jute_reader in = jute_reader_of(effects, NULL);
    struct etcd_version_item v;
    *t = (struct transaction){.revision = jute_read_long(&in)};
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

static void write_marker(const struct etcd_reverse *r, int64_t position, struct buf *out)
{
    out->len = 0;
    buf_printf(out, "%" PRId64 " %" PRId64, r->legacy->flip_revision, position);
}

static void lose_touch(struct etcd_reverse *r, const char *what, const char *why)
{
    etcd_source_blame(r->source, what, why);
    r->legacy->reverse.in_touch = false;
    r->retry_ms = legacy_now_ms(r->legacy) + (r->source->logged_in ? STUCK_RETRY_MS : 0);
    r->ending = MIN(r->ending, ENDING_READ);
}

static void go_on(struct etcd_reverse *r)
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
        lose_touch(r, "reading our marker", a->why);
        return;
    }
    struct slice text =
        etcd_field_of(etcd_field_of(a->response, FIELD_RANGE_KVS).bytes, FIELD_KV_VALUE).bytes;
    uint64_t flip = 0;
    uint64_t position = 0;
    buf_set(&r->marker, text);
    text_to_u64(text_split(&text, ' '), &flip);
    text_to_u64(text, &position);
    position = (int64_t)flip == l->flip_revision ? position : 0;
    r->legacy_revision = etcd_header_field(a->response, FIELD_HEADER_REVISION);
    if ((int64_t)flip > l->flip_revision || (int64_t)position > keyspace_backlog(l->ks, 0).end ||
        r->legacy_revision < l->flip_revision) {
        lose_touch(r, "our marker", "it is not where the reverse writes have left it");
        return;
    }
    r->in_pieces &= l->reverse.position >= (int64_t)position;
    l->reverse.position = MAX(l->reverse.position, (int64_t)position);
    l->reverse.in_touch = true;
    r->look_ms = legacy_now_ms(l) + RENEWAL_MS;
    if (l->reverse.position == keyspace_backlog(l->ks, 0).end) {
        l->trouble.status = ST_OK;
        l->reverse.renumbered |= r->legacy_revision != e->server->kv->revision;
        if (r->ending == ENDING_READ)
            r->ending = l->reverse.renumbered ? ENDING_LIST : ENDING_RENEW;
    }
    go_on(r);
}

static void read_marker(struct etcd_reverse *r)
{
    Etcdserverpb__RangeRequest request = ETCDSERVERPB__RANGE_REQUEST__INIT;
    request.key = protobuf_bytes(SLICE(ETCD_REVERSE_MARKER));
    etcd_source_call(r->source, &r->calls, "KV/Range", &request.base, 0, marker_read);
}

/* ---- Writes ---- */

static void unguarded_done(struct etcd_legacy *e, const struct source_answer *a)
{
    struct etcd_reverse *r = e->reverse;
    /* It exists, it has gone, or it has been compacted: each as it should be. */
    if (a->code && a->code != GRPC_NOT_FOUND && a->code != GRPC_OUT_OF_RANGE &&
        !strstr(a->why, "lease already exists"))
        lose_touch(r, "a grant, revoke or compaction", a->why);
    else
        r->legacy->reverse.position = MAX(r->legacy->reverse.position, a->tag);
    r->legacy_revision =
        MAX(r->legacy_revision, etcd_header_field(a->response, FIELD_HEADER_REVISION));
    go_on(r);
}

/* `position` is the one after it, or 0. */
static void send_unguarded(struct etcd_reverse *r, const struct transaction *t, int64_t position)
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
                         unguarded_done);
    else
        etcd_source_call(r->source, &r->calls, "KV/Compact", &compact.base, position,
                         unguarded_done);
}

/* They have expired there, and have taken their keys with them. */
static void grant_again(struct etcd_reverse *r, int64_t position)
{
    struct jute_reader backlog =
        jute_reader_of(keyspace_backlog(r->legacy->ks, position).bytes, NULL);
    struct transaction t;
    parse(jute_read_buffer(&backlog), &t);
    const struct etcd_version_item *v = (const struct etcd_version_item *)t.versions.data;
    for (size_t i = 0; i < t.versions.len / sizeof *v; i++) {
        const struct kv_lease *ours =
            map_get(&r->source->server->kv->leases, slice_of(&v[i].lease, sizeof v[i].lease));
        if (v[i].lease)
            send_unguarded(
                r,
                &(struct transaction){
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
    if (a->code == GRPC_NOT_FOUND) {
        grant_again(r, status->position);
    } else if (a->code) {
        lose_touch(r, "a write", a->why);
    } else if (a->tag) {
        status->renumbered |= etcd_header_field(a->response, FIELD_HEADER_REVISION) != a->tag;
        status->position++;
        r->in_pieces = false;
    } else {
        r->pieces_done++;
    }
    go_on(r);
}

static void send_piece(struct etcd_reverse *r, const struct transaction *t)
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
        lose_touch(r, "a Txn", a->why);
    } else if (etcd_field_of(a->response, FIELD_TXN_SUCCEEDED).value) {
        r->legacy->trouble.status = ST_OK;
        status->renumbered |= etcd_header_field(a->response, FIELD_HEADER_REVISION) !=
                              r->revisions[a->tag - r->window_start];
        if (a->tag >= status->position)
            write_marker(r, status->position = a->tag + 1, &r->marker);
    } else if (a->tag == r->window_start) {
        status->in_touch = false; /* an earlier try, or another sequencer, has got through */
    }
    go_on(r);
}

static void send_txn(struct etcd_reverse *r, const struct transaction *t, int64_t position,
                     struct buf *marker)
{
    struct arena memory = {0};
    Etcdserverpb__Compare guard = ETCDSERVERPB__COMPARE__INIT;
    Etcdserverpb__TxnRequest txn = ETCDSERVERPB__TXN_REQUEST__INIT;
    guard.key = protobuf_bytes(SLICE(ETCD_REVERSE_MARKER));
    if (marker->len) { /* otherwise its version is 0 */
        guard.target = ETCDSERVERPB__COMPARE__COMPARE_TARGET__VALUE;
        guard.target_union_case = ETCDSERVERPB__COMPARE__TARGET_UNION_VALUE;
        guard.value = protobuf_bytes(arena_dup(&memory, buf_slice(marker)));
    }
    txn.compare = (Etcdserverpb__Compare *[]){&guard};
    txn.n_compare = 1;
    write_marker(r, position + 1, marker);
    etcd_add_operations(
        &txn, r->source->server->kv, (const struct etcd_version_item *)t->versions.data,
        t->versions.len / sizeof(struct etcd_version_item), buf_slice(marker), &memory);
    r->revisions[position - r->window_start] = t->revision;
    etcd_source_call(r->source, &r->calls, "KV/Txn", &txn.base, position, txn_done);
    arena_fini(&memory);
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
    for (int64_t at = r->window_start;
         more && backlog.rest.len && at < r->window_start + TXNS_AT_ONCE; at++) {
        struct transaction t;
        parse(jute_read_buffer(&backlog), &t);
        more = t.versions.len && !t.revoked && !r->in_pieces;
        if (r->in_pieces && t.versions.data)
            send_piece(r, &t);
        else if (more)
            send_txn(r, &t, at, &marker);
        else if (at == r->window_start && (t.granted.id || t.revoked || t.compacted))
            send_unguarded(r, &t, at + 1);
        else if (at == r->window_start)
            status->position++; /* users, roles and alarms are not written back */
        buf_fini(&t.versions);
    }
    buf_fini(&marker);
}

/* ---- Leases ---- */

static void renewed(struct grpc_stream *stream, struct slice response)
{
    struct etcd_reverse *r = CONTAINER_OF(stream, struct etcd_reverse, renewals);
    int64_t id = (int64_t)etcd_field_of(response, FIELD_LEASE_ID).value;
    const struct kv_lease *ours = map_get(&r->source->server->kv->leases, key_notes_key(&id));
    bool all_end = r->ending && r->legacy->reverse.renumbered;
    if (!etcd_field_of(response, FIELD_LEASE_TTL).value && ours && ours->applied_ttl_s && !all_end)
        send_unguarded(r, &(struct transaction){.granted = {id, ours->applied_ttl_s}}, 0);
    r->renewals_owed -= r->renewals_owed > 0;
    r->renewed_ms = legacy_now_ms(r->legacy);
}

static void renewals_ended(struct grpc_stream *stream, enum grpc_code code, const char *why)
{
    (void)code;
    struct etcd_reverse *r = CONTAINER_OF(stream, struct etcd_reverse, renewals);
    r->renewals_owed = 0;
    r->renewal_count = 0; /* so that all are renewed next */
    lose_touch(r, "renewing leases", why);
}

static void renew_lease(struct etcd_reverse *r, int64_t id)
{
    Etcdserverpb__LeaseKeepAliveRequest request = ETCDSERVERPB__LEASE_KEEP_ALIVE_REQUEST__INIT;
    request.id = id;
    if (!r->renewals.exchange)
        etcd_source_stream(r->source, &r->renewals, "Lease/LeaseKeepAlive");
    if (!r->renewals_owed++)
        r->renewed_ms = legacy_now_ms(r->legacy);
    grpc_stream_send(&r->renewals, &request.base);
}

/* Each at a quarter of its TTL. Those that have ended here live on there until their turn comes. */
static void renew(struct etcd_reverse *r, bool all)
{
    const struct kv_lease *l;
    map_for_each (l, &r->source->server->kv->leases)
        if (l->applied_ttl_s &&
            (all ||
             r->renewal_count % (uint64_t)MAX(l->applied_ttl_s * 1000 / 4 / RENEWAL_MS, 1) == 0))
            renew_lease(r, l->id);
    struct jute_reader backlog =
        jute_reader_of(keyspace_backlog(r->legacy->ks, r->legacy->reverse.position).bytes, NULL);
    for (size_t all_bytes = backlog.rest.len;
         backlog.rest.len && all_bytes - backlog.rest.len < LOOK_AHEAD_BYTES;) {
        struct transaction t;
        parse(jute_read_buffer(&backlog), &t);
        if (t.revoked)
            renew_lease(r, t.revoked);
        buf_fini(&t.versions);
    }
    r->renewal_count++;
    r->renewal_ms = legacy_now_ms(r->legacy) + RENEWAL_MS;
}

/* ---- The end ---- */

static void leases_listed(struct etcd_legacy *e, const struct source_answer *a)
{
    struct arena memory = {0};
    const Etcdserverpb__LeaseLeasesResponse *list =
        a->code ? NULL : protobuf_decode(ETCD_TYPE(lease_leases_response), a->response, &memory);
    if (!list)
        lose_touch(e->reverse, "listing its leases", a->why);
    for (size_t i = 0; list && i < list->n_leases; i++)
        send_unguarded(e->reverse, &(struct transaction){.revoked = list->leases[i]->id}, 0);
    arena_fini(&memory);
    go_on(e->reverse);
}

static void continue_ending(struct etcd_reverse *r)
{
    const Etcdserverpb__Empty nothing = ETCDSERVERPB__EMPTY__INIT;
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    put.key = protobuf_bytes(SLICE(ETCD_REVERSE_MARKER));
    if (r->ending == ENDING_ADVANCE)
        write_marker(r, r->legacy->reverse.position, &r->marker);
    put.value = protobuf_bytes(buf_slice(&r->marker));
    if (r->legacy->reverse.renumbered && !r->legacy->reverse.may_be_renumbered)
        return; /* the rollback is about to be called off */
    if (r->ending == ENDING_READ) {
        read_marker(r);
    } else if (r->ending == ENDING_LIST) {
        etcd_source_call(r->source, &r->calls, "Lease/LeaseLeases", &nothing.base, 0,
                         leases_listed);
        r->ending = ENDING_ADVANCE;
    } else if (r->ending == ENDING_ADVANCE &&
               r->legacy_revision <= r->source->server->kv->revision + 1) {
        etcd_source_call(r->source, &r->calls, "KV/Put", &put.base, 0, unguarded_done);
    } else if (r->ending == ENDING_ADVANCE) {
        send_unguarded(r, &(struct transaction){.compacted = r->legacy_revision}, 0);
        r->ending = ENDING_WAIT;
    } else if (r->ending == ENDING_RENEW) {
        renew(r, true); /* so that none ends sooner than its client was last told */
        r->ending = ENDING_WAIT;
    } else {
        r->legacy->reverse.concluded = !r->renewals_owed;
    }
}

static void advance(struct timer *timer)
{
    struct etcd_reverse *r = CONTAINER_OF(timer, struct etcd_reverse, timer);
    struct legacy *l = r->legacy;
    uint64_t now_ms = legacy_now_ms(l);
    timer_start(timer, r->ending ? 1 : POLL_MS);
    if (!r->source->logged_in)
        return;
    if (r->renewals_owed && now_ms > r->renewed_ms + RENEWAL_MS * UINT64_C(2)) {
        grpc_stream_cancel(&r->renewals);
        renewals_ended(&r->renewals, GRPC_UNAVAILABLE, "it does not answer");
    }
    if (now_ms >= r->renewal_ms && !r->renewals_owed)
        renew(r, false);
    if (!list_empty(&r->calls) || now_ms < r->retry_ms)
        return;
    if (l->reverse.in_touch && l->reverse.position < keyspace_backlog(l->ks, 0).end)
        send_next(r);
    else if (l->reverse.in_touch && r->ending)
        continue_ending(r);
    else if (!l->reverse.in_touch || now_ms >= r->look_ms)
        read_marker(r);
}

void etcd_reverse_start(struct legacy *l)
{
    struct etcd_legacy *e = etcd_legacy_of(l);
    struct etcd_reverse *r = e->reverse = xmalloc(sizeof *r);
    *r = (struct etcd_reverse){
        .source = e, .legacy = l, .renewals = {.message = renewed, .ended = renewals_ended}};
    list_init(&r->calls);
    timer_init(&r->timer, &l->loop->scheduler, advance);
    timer_start(&r->timer, 0);
}

void etcd_reverse_conclude(struct legacy *l)
{
    etcd_legacy_of(l)->reverse->ending = ENDING_READ;
    go_on(etcd_legacy_of(l)->reverse);
}

void etcd_reverse_stop(struct legacy *l)
{
    struct etcd_reverse *r = etcd_legacy_of(l)->reverse;
    etcd_source_cancel(&r->calls);
    grpc_stream_cancel(&r->renewals);
    timer_stop(&r->timer);
    buf_fini(&r->marker);
    free(r);
    etcd_legacy_of(l)->reverse = NULL;
}

void etcd_reverse_examine(struct legacy *l, struct findings *f)
{
    const struct etcd_server *s = etcd_legacy_of(l)->server;
    if (l->reverse.renumbered)
        findings_add(f, &f->warnings,
                     "the legacy cluster's revisions are no longer ours, so a rollback would end "
                     "%zu leases and every watch",
                     s->kv->leases.count);
    else
        findings_add(f, &f->warnings,
                     "a rollback would end 0 leases; clients would resume their watches");
    if (etcd_control_of(s)->users.count || etcd_control_of(s)->roles.count)
        findings_add(f, &f->warnings,
                     "a rollback would undo any change to users and roles since cutover");
}
