/* Replays the backlog on the legacy cluster, as one multi at a time. Each also sets the marker by
 * its version, so a crash repeats nothing and two sequencers cannot both write. The exception is a
 * transaction that takes several requests: a crash in the middle of it repeats it from its start.
 */
#include "base/memory.h"
#include "zk/dataset.h"
#include "zk/legacy/writes.h"

enum {
    POLL_MS = 10,
    SYNC_POLL_MS = 1,
    MARKER_POLL_MS = 500, /* for a fence, which a release before 3.6 does not tell of */
    STUCK_RETRY_MS = 2000,
    BURNS_AT_ONCE = 500,
};

enum request {
    ASKED_WATCH = 1,
    ASKED_MARKER,
    ASKED_MULTI,
    ASKED_GUARD, /* and the next: before a write that goes alone */
    ASKED_STAT,
    ASKED_ALONE,
    ASKED_BURN,
};

struct zk_reverse {
    struct zk_link link;
    struct legacy *legacy;
    struct zk_tree *tree;
    struct zk_eviction *eviction;
    struct timer timer;
    size_t asked_count;
    struct zk_marker_path marker;
    int32_t marker_version;
    bool marker_is_stale; /* it is an earlier cutover's */
    bool marker_changed;  /* and no reply has accounted for that yet */
    uint64_t marker_read_ms;
    struct buf alone_path; /* of a write that is on its way without the marker */
    bool concluding;

    struct zk_writes writes;
    size_t done, sent;    /* places in that list */
    int64_t singly_until; /* the position before which transactions are taken one at a time */
};

#define TAG(request) slice_of(&(uint8_t){request}, 1)

static struct zk_reverse *reverse_of(struct zk_link *link)
{
    return CONTAINER_OF(link, struct zk_reverse, link);
}

static struct slice marker_of(const struct zk_reverse *r)
{
    return slice_of_string(r->marker.text);
}

/* ---- Sending ---- */

static void write_marker(struct zk_reverse *r, struct buf *out, size_t transactions, bool finished)
{
    const struct reverse_status *status = &r->legacy->reverse;
    struct buf text = {0};
    legacy_format_marker(r->legacy, status->position + (int64_t)transactions,
                         MAX(status->revision, transactions ? r->writes.zxid : 0), finished, &text);
    zk_set_data_request_encode(
        out, &(struct zk_set_data_request){marker_of(r), buf_slice(&text),
                                           finished ? ZK_ANY_VERSION : r->marker_version});
    buf_fini(&text);
}

static void end_multi(struct zk_reverse *r, struct buf *out)
{
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_ERROR, true, -1});
    zk_link_send(&r->link);
    r->asked_count++;
}

/* The marker moves on with the last of the list. */
static void send_multi(struct zk_reverse *r)
{
    const struct zk_writes *w = &r->writes;
    size_t bytes = 0;
    for (r->sent = r->done; r->sent < w->count && !zk_write_goes_alone(&w->items[r->sent]);
         r->sent++)
        if ((bytes += zk_write_bytes(&w->items[r->sent])) > ZK_WRITES_MULTI_BYTES &&
            r->sent > r->done && w->transactions == 1)
            break;
    struct buf *out = zk_link_begin(&r->link, ZK_OP_MULTI, TAG(ASKED_MULTI));
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_SET_DATA, false, -1});
    write_marker(r, out, r->sent == w->count ? w->transactions : 0, false);
    for (size_t i = r->done; i < r->sent; i++) {
        zk_multi_header_encode(out,
                               &(struct zk_multi_header){zk_write_opcode(&w->items[i]), false, -1});
        zk_write_body(out, &w->items[i], ZK_ANY_VERSION);
    }
    end_multi(r, out);
}

static void send_alone(struct zk_reverse *r, int32_t version)
{
    const struct zk_write *w = &r->writes.items[r->done];
    buf_set(&r->alone_path, w->path);
    zk_write_body(zk_link_begin(&r->link, zk_write_opcode(w), TAG(ASKED_ALONE)), w, version);
    zk_link_send(&r->link);
    r->asked_count++;
}

/* A server refuses a client that has seen a later zxid than its own. Any multi takes one. */
static void burn_zxids(struct zk_reverse *r)
{
    for (uint64_t i = 0; i < MIN(r->legacy->reverse.owed_revisions, BURNS_AT_ONCE); i++) {
        struct buf *out = zk_link_begin(&r->link, ZK_OP_MULTI, TAG(ASKED_BURN));
        zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_CHECK, false, -1});
        zk_version_request_encode(out, &(struct zk_version_request){marker_of(r), ZK_ANY_VERSION});
        end_multi(r, out);
    }
}

static void send_next(struct zk_reverse *r)
{
    struct reverse_status *status = &r->legacy->reverse;
    struct zk_writes *w = &r->writes;
    if (!w->transactions) {
        zk_writes_take(w, keyspace_backlog(r->legacy->ks, status->position).bytes,
                       status->position < r->singly_until ? 1 : SIZE_MAX);
        r->done = 0;
    }
    status->owed_revisions = (uint64_t)MAX(r->tree->zxid - status->legacy_revision, 0);
    status->concluded = r->concluding && !w->transactions && !status->owed_revisions;
    if (!w->transactions && !r->marker_is_stale) {
        r->legacy->trouble.status = ST_OK;
    } else if (r->done < w->count && zk_write_goes_alone(&w->items[r->done])) {
        zk_link_ask(&r->link, ZK_OP_SYNC, SLICE(""), SLICE("/"), false);
        zk_link_ask(&r->link, ZK_OP_EXISTS, TAG(ASKED_GUARD), marker_of(r), false);
        zk_link_ask(&r->link, ZK_OP_EXISTS, TAG(ASKED_STAT), w->items[r->done].path, false);
        r->asked_count += 2;
    } else {
        send_multi(r);
    }
    burn_zxids(r);
}

static bool is_marker_due(const struct zk_reverse *r)
{
    const struct legacy *l = r->legacy;
    return !l->reverse.in_touch || r->marker_changed ||
           (!r->writes.transactions && legacy_now_ms(l) >= r->marker_read_ms + MARKER_POLL_MS);
}

static void advance(struct timer *timer)
{
    struct zk_reverse *r = CONTAINER_OF(timer, struct zk_reverse, timer);
    const struct reverse_status *status = &r->legacy->reverse;
    timer_start(timer, r->legacy->withheld.wanted ? SYNC_POLL_MS : POLL_MS);
    if (!r->link.session || r->asked_count || status->fenced)
        return;
    if (!status->watching && !status->cannot_watch) {
        zk_watch_request_encode(zk_link_begin(&r->link, ZK_OP_ADD_WATCH, TAG(ASKED_WATCH)),
                                &(struct zk_watch_request){SLICE("/"), ZK_ADD_WATCH_RECURSIVE});
        zk_link_send(&r->link);
        r->asked_count++;
    } else if (is_marker_due(r)) {
        zk_link_ask(&r->link, ZK_OP_SYNC, SLICE(""), SLICE("/"), false);
        zk_link_ask(&r->link, ZK_OP_GET_DATA, TAG(ASKED_MARKER), marker_of(r), false);
        r->asked_count++;
    } else if (!status->closed && zk_eviction_done(r->eviction)) {
        send_next(r);
    }
}

/* ---- Answers ---- */

static void get_stuck(struct zk_reverse *r, const char *what, struct slice path, int32_t code)
{
    legacy_note_trouble(r->legacy, "it has refused %s %.*s with error %d", what, SLICE_ARG(path),
                        code);
    r->legacy->reverse.in_touch = false;
    timer_start(&r->timer, STUCK_RETRY_MS);
}

static void take_marker(struct zk_reverse *r, int32_t code, struct slice body)
{
    struct legacy *l = r->legacy;
    struct jute_reader in = jute_reader_of(body, NULL);
    struct zk_get_data_response node;
    struct reverse_marker marker;
    if (code || !zk_get_data_response_decode(&in, &node)) {
        get_stuck(r, "a read of", marker_of(r), code);
        return;
    }
    r->marker_read_ms = legacy_now_ms(l);
    r->marker_is_stale = reverse_marker_parse(node.data).flip != l->flip_revision;
    l->reverse.in_touch = legacy_take_marker(l, node.data, node.stat.mzxid, &marker);
    if (!l->reverse.in_touch || l->reverse.closed)
        return;
    /* A later sequencer is at work, or the legacy cluster has gone back to an earlier state. */
    if (marker.position < l->reverse.position || marker.position > keyspace_backlog(l->ks, 0).end) {
        legacy_note_trouble(l, "%s is not where the reverse writes have left it", r->marker.text);
        l->reverse.in_touch = false;
        timer_start(&r->timer, STUCK_RETRY_MS);
        return;
    }
    l->reverse.position = marker.position;
    l->reverse.revision = marker.revision;
    r->writes.transactions = 0;
    r->marker_version = node.stat.version;
}

static void take_guard(struct zk_reverse *r, struct slice body)
{
    struct zk_stat stat;
    r->legacy->reverse.in_touch &= zk_stat_decode(&(struct jute_reader){.rest = body}, &stat) &&
                                   stat.version == r->marker_version;
}

static void mend(struct zk_reverse *r, size_t place, int32_t code)
{
    struct zk_writes *w = &r->writes;
    enum zk_mending outcome = zk_writes_mend(w, r->tree, place, code);
    if (outcome == MENDING_FAILED)
        get_stuck(r, "a write to", w->items[place].path, code);
    if (outcome == MENDING_NEEDS_ROOM) {
        r->singly_until = r->legacy->reverse.position + (int64_t)w->transactions;
        w->transactions = 0;
    }
}

/* With no marker to guard it, it goes by the node's own version, and until that is what it should
 * be. */
static void take_stat(struct zk_reverse *r, int32_t code, struct slice body)
{
    const struct zk_write *w = &r->writes.items[r->done];
    struct jute_reader in = jute_reader_of(body, NULL);
    struct zk_stat stat = {0};
    zk_stat_decode(&in, &stat);
    int32_t version = w->opcode == ZK_OP_SET_ACL ? stat.aversion : stat.version;
    int32_t owed = (int32_t)((uint32_t)w->count - (uint32_t)version);
    if (w->opcode == ZK_OP_CREATE)
        send_alone(r, 0);
    else if (code)
        mend(r, r->done, code);
    else if (owed > 0)
        send_alone(r, version);
    else
        r->done++;
}

static void take_alone(struct zk_reverse *r, int32_t code)
{
    if (code == ZK_BAD_VERSION)
        r->legacy->reverse.in_touch = false;
    else if (code)
        mend(r, r->done, code);
    else
        r->done += r->writes.items[r->done].opcode == ZK_OP_CREATE;
}

static void take_multi(struct zk_reverse *r, int32_t code, struct slice body)
{
    struct zk_writes *w = &r->writes;
    struct jute_reader in = jute_reader_of(body, NULL);
    struct zk_multi_header part = {0};
    size_t failed = 0;
    while (zk_multi_header_decode(&in, &part) && part.type == ZK_OP_ERROR && !part.done &&
           !jute_read_int(&in))
        failed++;
    if (!code && part.type != ZK_OP_ERROR) {
        r->marker_version++;
        r->marker_is_stale = r->marker_changed = false;
        r->legacy->trouble.status = ST_OK;
        if ((r->done = r->sent) == w->count) {
            r->legacy->reverse.position += (int64_t)w->transactions;
            r->legacy->reverse.revision = MAX(r->legacy->reverse.revision, w->zxid);
            w->transactions = 0;
        }
    } else if (!code && failed && r->done + failed <= r->sent) {
        mend(r, r->done + failed - 1, part.err);
    } else if (!code && part.err == ZK_BAD_VERSION) {
        r->legacy->reverse.in_touch = false;
    } else if (!code || !zk_writes_drop_kinds(w)) { /* 3.4 cannot read those */
        get_stuck(r, "a write to", marker_of(r), code ? code : part.err);
    }
}

static void answered(struct zk_link *link, struct slice tag, const struct zk_reply_header *reply,
                     struct slice body)
{
    struct zk_reverse *r = reverse_of(link);
    struct reverse_status *status = &r->legacy->reverse;
    r->asked_count--;
    status->legacy_revision = MAX(status->legacy_revision, reply->zxid);
    switch (tag.data[0]) {
    case ASKED_WATCH:
        status->watching = reply->err == ZK_OK;
        status->cannot_watch = !status->watching;
        break;
    case ASKED_MARKER:
        r->marker_changed = false;
        take_marker(r, reply->err, body);
        break;
    case ASKED_MULTI:
        take_multi(r, reply->err, body);
        break;
    case ASKED_GUARD:
        take_guard(r, body);
        break;
    case ASKED_STAT:
        if (status->in_touch)
            take_stat(r, reply->err, body);
        break;
    case ASKED_ALONE:
        r->alone_path.len = 0;
        take_alone(r, reply->err);
        break;
    default:
        break;
    }
}

/* A server sends a transaction's events together, just before its reply, and each multi of ours
 * begins with the marker. So any other event is of a write that has come through no proxy. */
static void notified(struct zk_link *link, const struct zk_event *event)
{
    struct zk_reverse *r = reverse_of(link);
    struct slice path = event->path;
    r->marker_changed |= slice_equal(path, marker_of(r));
    if (r->marker_changed || event->type < ZK_EVENT_CREATED ||
        event->type > ZK_EVENT_DATA_CHANGED || zk_path_is_marker(path) ||
        slice_equal(path, buf_slice(&r->alone_path)) ||
        slice_equal(path, SLICE("/zookeeper/config")) ||
        zk_scope_of(r->legacy->scope, path) != SCOPE_INSIDE)
        return;
    if (event->type != ZK_EVENT_DELETED || zk_only_clients_delete(zk_find(r->tree, path)))
        legacy_note_direct(r->legacy, path);
}

static void caught_up(struct zk_link *link)
{
    struct zk_reverse *r = reverse_of(link);
    bool has_more = r->writes.transactions || r->legacy->reverse.position < r->singly_until;
    if (!r->asked_count && r->legacy->reverse.in_touch && (r->concluding || has_more))
        timer_start(&r->timer, 0);
}

static void lost(struct zk_link *link)
{
    struct reverse_status *status = &reverse_of(link)->legacy->reverse;
    reverse_of(link)->asked_count = 0;
    status->had_gap |= !status->cannot_watch;
    status->in_touch = status->watching = false;
}

void zk_reverse_start(struct legacy *l)
{
    static const struct zk_link_ops ops = {answered, notified, caught_up, lost};
    struct zk_legacy *z = zk_legacy_of(l);
    struct zk_reverse *r = z->reverse = xcalloc(1, sizeof *r);
    r->legacy = l;
    r->tree = z->server->tree;
    r->marker = zk_reverse_marker_of(l->scope);
    r->eviction = zk_eviction_start(z);
    zk_link_open(&r->link, z, &ops);
    timer_init(&r->timer, &l->loop->scheduler, advance);
    timer_start(&r->timer, POLL_MS);
}

void zk_reverse_conclude(struct legacy *l)
{
    zk_legacy_of(l)->reverse->concluding = true;
    timer_start(&zk_legacy_of(l)->reverse->timer, 0);
}

void zk_reverse_finish(struct legacy *l)
{
    struct zk_reverse *r = zk_legacy_of(l)->reverse;
    if (!r->link.session)
        return;
    write_marker(r, zk_link_begin(&r->link, ZK_OP_SET_DATA, SLICE("")), 0, true);
    zk_link_send(&r->link);
}

void zk_reverse_stop(struct legacy *l)
{
    struct zk_reverse *r = zk_legacy_of(l)->reverse;
    zk_link_close(&r->link);
    zk_eviction_free(r->eviction);
    timer_stop(&r->timer);
    zk_writes_fini(&r->writes);
    buf_fini(&r->alone_path);
    free(r);
    zk_legacy_of(l)->reverse = NULL;
}
