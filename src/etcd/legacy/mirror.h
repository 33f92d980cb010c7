/* The mirror of an etcd. It lists the keys at the source's compaction revision and watches from
 * there, so the copy has the same history, one transaction for each revision.
 *
 * A mark is a linearizable read and not a write, which would take a revision and show in watches.
 */
#pragma once

#include "etcd/legacy/legacy.h"

enum etcd_mark_state {
    MARK_NONE,
    MARK_READING,
    MARK_AWAITING, /* the revision that was read */
    MARK_LISTING,  /* leases, users and roles, of which no watch tells */
};

struct etcd_mirror {
    struct etcd_legacy *source;
    struct legacy *legacy;
    struct etcd_kv *kv;
    uint64_t retry_ms; /* after a failure, nothing is begun before this */

    /* mirror.c */
    struct grpc_stream watch;
    size_t watch_member;
    struct list pages;
    bool listing;
    int64_t pinned; /* 0: the source's current revision */
    struct buf next_key;
    int64_t page_keys;
    int64_t heard; /* the revision of the last effects */
    int64_t watch_from;
    int64_t history_end; /* up to here the watch is part of the copy, and keeps to the rate limit */
    bool lacks_pinned;   /* the watch has yet to bring what was put at that revision */

    /* marks.c */
    struct list checks;
    enum etcd_mark_state mark;
    size_t mark_member;
    bool thorough;
    uint64_t mark_ms, thorough_ms, mark_number, mark_effects;
    int64_t mark_revision;
    struct buf unknown_leases;
    struct map granted; /* ids of leases whose TTLs may have changed */
    bool doubts_all_leases;
    size_t leases_asked;
    struct grpc_stream probe; /* for the compaction revision */
    bool auth_differs, auth_differed;

    /* comparison.c */
    struct list comparisons;
    bool comparing;
    uint64_t next_comparison_ms;
    struct buf compared_from, compared_to;

    /* bypass.c */
    uint8_t *revisions; /* flags, in a ring */
    int64_t judged, judge_next;
    uint64_t judgements, judge_ms, bypassed_ms;
    int64_t bypassed_revision;
};

/* mirror.c */

/* History cannot be mended in place, so a repair is a new copy. */
void etcd_copy_afresh(struct etcd_mirror *m);
/* Effects that leave the revision as it is. */
struct buf etcd_begin_effects(const struct etcd_mirror *m, enum etcd_item_kind kind);
void etcd_end_effects(struct etcd_mirror *m, struct buf *effects);
void etcd_mirror_fail(struct etcd_mirror *m, const char *what, const char *why);
void etcd_watch_everything(struct etcd_mirror *m, struct grpc_stream *stream, int64_t from);
void etcd_range_call(struct etcd_mirror *m, struct list *calls, struct key_range range,
                     int64_t revision, int64_t limit,
                     void (*done)(struct etcd_legacy *, const struct source_answer *));

/* marks.c */
void etcd_marks_advance(struct etcd_mirror *m);
void etcd_marks_cancel(struct etcd_mirror *m);

/* comparison.c */
void etcd_comparison_advance(struct etcd_mirror *m);

/* bypass.c: finds puts that no relay has carried. */

void etcd_bypass_saw(struct etcd_mirror *m, const struct etcd_version_item *version);
void etcd_bypass_claim(struct etcd_mirror *m, int64_t revision);
void etcd_bypass_advance(struct etcd_mirror *m);
void etcd_bypass_examine(const struct etcd_mirror *m, struct findings *f);
