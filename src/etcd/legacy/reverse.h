/* Replays the backlog on the legacy cluster, one revision for each of ours, and keeps its leases
 * alive. Each Txn compares and moves the marker, so a crash repeats nothing, two sequencers cannot
 * both write, and one that overtakes another does nothing and is sent again. Grants, revokes and
 * compactions cannot be guarded, and are harmless to repeat. Nor can the keys of a revision that
 * etcd refuses as one Txn, which go one by one.
 *
 * If the numbers part, as when a lease expires there, locks cannot be trusted to keep their order.
 * A rollback then revokes every lease and compacts, so that clients start afresh.
 *
 * In a cluster that other applications go on using, the numbers part from the start. Nothing is
 * compacted there, and a lease is renewed or revoked only for the sake of our keys. */
#pragma once

#include "etcd/dataset.h"
#include "etcd/legacy/legacy.h"

enum {
    REVERSE_LOOK_MS = 500, /* how long a sight of the marker counts */
    REVERSE_TXNS_AT_ONCE = 32,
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
    struct etcd_marker_key key;
    struct buf marker; /* its value there; empty if it has none */
    bool is_marked;    /* that is of this cutover */
    uint64_t look_ms;  /* when it is next read, unless a Txn gets through */
    int64_t window_start;
    int64_t revisions[REVERSE_TXNS_AT_ONCE]; /* that the Txns on their way should make */
    bool in_pieces;                          /* the next transaction */
    size_t pieces_done;
    uint64_t retry_ms;
    enum ending ending;

    /* reverse_leases.c */
    struct grpc_stream renewals;
    size_t renewals_owed;
    uint64_t renewal_ms, renewed_ms, renewal_count;

    /* sentry.c */
    struct grpc_stream watch;
    size_t watch_member;
    uint64_t watch_ms; /* before which it is not opened again */
    int64_t heard;
};

/* What one transaction of the backlog does. */
struct reverse_transaction {
    int64_t revision;
    struct buf versions; /* an array of etcd_version_item */
    struct etcd_lease_item granted;
    int64_t revoked, compacted;
};

static inline bool etcd_reverse_shares_cluster(const struct etcd_reverse *r)
{
    return scope_is_partial(r->legacy->scope);
}

/* reverse.c */

/* The caller frees `versions`. */
void etcd_reverse_parse(struct slice effects, struct reverse_transaction *t);
void etcd_reverse_lose_touch(struct etcd_reverse *r, const char *what, const char *why);
void etcd_reverse_go_on(struct etcd_reverse *r);
void etcd_reverse_read_marker(struct etcd_reverse *r);
/* Takes a revision to say where it is. */
void etcd_reverse_mark(struct etcd_reverse *r);
/* A grant, revoke or compaction. `position` is the one after it, or 0. */
void etcd_reverse_send_unguarded(struct etcd_reverse *r, const struct reverse_transaction *t,
                                 int64_t position);

/* reverse_txn.c: the operations that make one revision of ours. */
void etcd_add_operations(Etcdserverpb__TxnRequest *txn, const struct etcd_reverse *r,
                         const struct etcd_version_item *versions, size_t count,
                         struct slice marker, struct arena *memory);

/* reverse_leases.c */

void etcd_renewals_advance(struct etcd_reverse *r);
void etcd_renew_all(struct etcd_reverse *r);

/* reverse_ending.c */
void etcd_ending_advance(struct etcd_reverse *r);

/* sentry.c */
void etcd_sentry_advance(struct etcd_reverse *r);
