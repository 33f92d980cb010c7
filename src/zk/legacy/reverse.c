/* Replays the backlog on the legacy cluster, as one multi at a time. Each also sets the marker by
 * its version, so a crash repeats nothing and two sequencers cannot both write. The exception is a
 * transaction that takes several requests: a crash in the middle of it repeats it from its start.
 */
#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "zk/legacy/writes.h"

enum {
    POLL_MS = 10,
    STUCK_RETRY_MS = 2000,
    BURNS_AT_ONCE = 500,
};

enum request {
    ASKED_MARKER = 1,
    ASKED_MULTI,
    ASKED_STAT, /* before a write that goes alone */
    ASKED_ALONE,
    ASKED_BURN
};

struct zk_reverse {
    struct zk_link link;
    struct legacy *legacy;
    struct zk_tree *tree;
    struct zk_eviction *eviction;
    struct timer timer;
    size_t asked_count;
    int32_t marker_version;
    int64_t legacy_zxid;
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

/* ---- Sending ---- */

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
    int64_t position =
        r->legacy->reverse.position + (r->sent == w->count ? (int64_t)w->transactions : 0);
    char place[48];
    snprintf(place, sizeof place, "%" PRId64 " %" PRId64, r->legacy->flip_revision, position);
    struct buf *out = zk_link_begin(&r->link, ZK_OP_MULTI, TAG(ASKED_MULTI));
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_SET_DATA, false, -1});
    zk_set_data_request_encode(out, &(struct zk_set_data_request){SLICE(ZK_REVERSE_MARKER),
                                                                  slice_of_string(place),
                                                                  r->marker_version});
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
        zk_version_request_encode(
            out, &(struct zk_version_request){SLICE(ZK_REVERSE_MARKER), ZK_ANY_VERSION});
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
    status->owed_revisions = (uint64_t)MAX(r->tree->zxid - r->legacy_zxid, 0);
    status->concluded = r->concluding && !w->transactions && !status->owed_revisions;
    if (!w->transactions) {
        r->legacy->trouble.status = ST_OK;
    } else if (r->done < w->count && zk_write_goes_alone(&w->items[r->done])) {
        zk_link_ask(&r->link, ZK_OP_EXISTS, TAG(ASKED_STAT), w->items[r->done].path, false);
        r->asked_count++;
    } else {
        send_multi(r);
    }
    burn_zxids(r);
}

static void advance(struct timer *timer)
{
    struct zk_reverse *r = CONTAINER_OF(timer, struct zk_reverse, timer);
    timer_start(timer, POLL_MS);
    if (!r->link.session || r->asked_count || !zk_eviction_done(r->eviction))
        return;
    if (r->legacy->reverse.in_touch) {
        send_next(r);
        return;
    }
    zk_link_ask(&r->link, ZK_OP_SYNC, SLICE(""), SLICE("/"), false);
    zk_link_ask(&r->link, ZK_OP_GET_DATA, TAG(ASKED_MARKER), SLICE(ZK_REVERSE_MARKER), false);
    r->asked_count++;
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
    struct zk_get_data_response marker;
    uint64_t flip = 0;
    uint64_t position = 0;
    if (code || !zk_get_data_response_decode(&in, &marker)) {
        get_stuck(r, "a read of", SLICE(ZK_REVERSE_MARKER), code);
        return;
    }
    text_to_u64(text_split(&marker.data, ' '), &flip);
    text_to_u64(marker.data, &position);
    position = (int64_t)flip == l->flip_revision ? position : 0;
    /* A later sequencer is at work, or the legacy cluster has gone back to an earlier state. */
    if ((int64_t)flip > l->flip_revision || (int64_t)position < l->reverse.position ||
        (int64_t)position > keyspace_backlog(l->ks, 0).end) {
        legacy_note_trouble(l, ZK_REVERSE_MARKER " is not where the reverse writes have left it");
        timer_start(&r->timer, STUCK_RETRY_MS);
        return;
    }
    l->reverse.position = (int64_t)position;
    l->reverse.in_touch = true;
    r->writes.transactions = 0;
    r->marker_version = marker.stat.version;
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
        r->legacy->trouble.status = ST_OK;
        if ((r->done = r->sent) == w->count) {
            r->legacy->reverse.position += (int64_t)w->transactions;
            w->transactions = 0;
        }
    } else if (!code && failed && r->done + failed <= r->sent) {
        mend(r, r->done + failed - 1, part.err);
    } else if (!code && part.err == ZK_BAD_VERSION) {
        r->legacy->reverse.in_touch = false;
    } else if (!code || !zk_writes_drop_kinds(w)) { /* 3.4 cannot read those */
        get_stuck(r, "a write to", SLICE(ZK_REVERSE_MARKER), code ? code : part.err);
    }
}

static void answered(struct zk_link *link, struct slice tag, const struct zk_reply_header *reply,
                     struct slice body)
{
    struct zk_reverse *r = reverse_of(link);
    r->asked_count--;
    r->legacy_zxid = MAX(r->legacy_zxid, reply->zxid);
    if (tag.data[0] == ASKED_MARKER)
        take_marker(r, reply->err, body);
    else if (tag.data[0] == ASKED_MULTI)
        take_multi(r, reply->err, body);
    else if (tag.data[0] == ASKED_STAT)
        take_stat(r, reply->err, body);
    else if (tag.data[0] == ASKED_ALONE)
        take_alone(r, reply->err);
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
    reverse_of(link)->asked_count = 0;
    reverse_of(link)->legacy->reverse.in_touch = false;
}

void zk_reverse_start(struct legacy *l)
{
    static const struct zk_link_ops ops = {
        .answered = answered, .caught_up = caught_up, .lost = lost};
    struct zk_legacy *z = zk_legacy_of(l);
    struct zk_reverse *r = z->reverse = xcalloc(1, sizeof *r);
    r->legacy = l;
    r->tree = z->server->tree;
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

void zk_reverse_stop(struct legacy *l)
{
    struct zk_reverse *r = zk_legacy_of(l)->reverse;
    zk_link_close(&r->link);
    zk_eviction_free(r->eviction);
    timer_stop(&r->timer);
    zk_writes_fini(&r->writes);
    free(r);
    zk_legacy_of(l)->reverse = NULL;
}
