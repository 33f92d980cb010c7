/* Replays the backlog on the legacy cluster, as one multi at a time. Each also moves the marker on
 * by its version, so a crash repeats nothing and two sequencers cannot both write.
 *
 * An ephemeral is created and at once deleted, for the sake of its parent's sequence counter. The
 * legacy cluster goes on reaping containers and TTL nodes by itself, so a multi can find a node
 * missing, and is then mended and sent again. */
#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "zk/legacy/legacy.h"
#include "zk/model/internal.h"

enum {
    MULTI_BYTES = 256 * KIB,
    OPERATION_BYTES = 64, /* besides its path, data and ACL */
    POLL_MS = 10,
    STUCK_RETRY_MS = 2000,
    BURNS_AT_ONCE = 500,
};

enum request {
    ASKED_MARKER = 1,
    ASKED_MULTI,
    ASKED_ACL,
    ASKED_BURN
};

struct write {
    enum zk_opcode opcode; /* create, delete or setData */
    struct slice path, data, acl;
    int64_t kind;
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

    /* The multi on its way. */
    struct arena memory;
    struct write *writes;
    size_t write_count, write_capacity, bytes;
    int64_t end; /* the position after it */
};

#define TAG(request) slice_of(&(uint8_t){request}, 1)

static struct zk_reverse *reverse_of(struct zk_link *link)
{
    return CONTAINER_OF(link, struct zk_reverse, link);
}

/* ---- From effects to writes ---- */

static struct slice keep(struct zk_reverse *r, struct slice bytes)
{
    return bytes.data ? arena_dup(&r->memory, bytes) : bytes;
}

static void insert(struct zk_reverse *r, size_t place, struct write w)
{
    r->writes = array_reserve(r->writes, &r->write_capacity, r->write_count + 1, sizeof w);
    memmove(r->writes + place + 1, r->writes + place, (r->write_count++ - place) * sizeof w);
    r->writes[place] =
        (struct write){w.opcode, keep(r, w.path), keep(r, w.data), keep(r, w.acl), w.kind};
    r->bytes += OPERATION_BYTES + w.path.len + w.data.len + w.acl.len;
}

static void add(struct zk_reverse *r, struct write w)
{
    insert(r, r->write_count, w);
}

static void add_create(struct zk_reverse *r, const struct zk_create_effect *e)
{
    if (!zk_owner_is_session(e->owner)) {
        add(r, (struct write){ZK_OP_CREATE, e->path, e->data, e->acl, e->owner});
        return;
    }
    add(r, (struct write){.opcode = ZK_OP_CREATE, .path = e->path});
    add(r, (struct write){.opcode = ZK_OP_DELETE, .path = e->path});
}

/* A multi cannot hold it. It is a transaction by itself, and its version keeps it from repeating.
 */
static void send_acl(struct zk_reverse *r, const struct zk_set_effect *e)
{
    struct buf *out = zk_link_begin(&r->link, ZK_OP_SET_ACL, TAG(ASKED_ACL));
    jute_write_buffer(out, e->path);
    zk_write_acl(out, e->value);
    jute_write_int(out, (int32_t)((uint32_t)e->version - 1));
    zk_link_send(&r->link);
    r->asked_count++;
}

/* False if it has to come first in the next multi. */
static bool add_transaction(struct zk_reverse *r, struct slice effects)
{
    struct jute_reader in = jute_reader_of(effects, NULL);
    struct zk_create_effect create;
    struct zk_delete_effect removal;
    struct zk_set_effect set;
    zk_txn_header_decode(&in, &(struct zk_txn_header){0});
    while (in.rest.len) {
        uint8_t kind = jute_read_byte(&in);
        if (kind == ZK_EFFECT_CREATE && zk_create_effect_decode(&in, &create))
            add_create(r, &create);
        else if (kind == ZK_EFFECT_DELETE && zk_delete_effect_decode(&in, &removal) &&
                 !removal.ephemeral)
            add(r, (struct write){.opcode = ZK_OP_DELETE, .path = removal.path});
        else if (kind == ZK_EFFECT_SET_DATA && zk_set_effect_decode(&in, &set) && !set.ephemeral)
            add(r, (struct write){.opcode = ZK_OP_SET_DATA, .path = set.path, .data = set.value});
        else if (kind == ZK_EFFECT_SET_ACL && r->write_count)
            return false;
        else if (kind == ZK_EFFECT_SET_ACL && zk_set_effect_decode(&in, &set) && !set.ephemeral)
            send_acl(r, &set);
        else if (kind == ZK_EFFECT_SESSION || kind == ZK_EFFECT_CLOSE)
            break; /* nothing follows either */
    }
    return true;
}

/* ---- Sending ---- */

static void write_operation(struct buf *out, const struct write *w)
{
    bool has_ttl = zk_owner_is_ttl(w->kind);
    int32_t opcode = w->opcode != ZK_OP_CREATE || !w->kind ? w->opcode
                     : has_ttl                             ? ZK_OP_CREATE_TTL
                                                           : ZK_OP_CREATE_CONTAINER;
    zk_multi_header_encode(out, &(struct zk_multi_header){opcode, false, -1});
    if (w->opcode == ZK_OP_DELETE)
        zk_version_request_encode(out, &(struct zk_version_request){w->path, ZK_ANY_VERSION});
    else if (w->opcode == ZK_OP_SET_DATA)
        zk_set_data_request_encode(out,
                                   &(struct zk_set_data_request){w->path, w->data, ZK_ANY_VERSION});
    else
        zk_write_create(out, w->path, w->data, w->acl,
                        has_ttl   ? ZK_TTL
                        : w->kind ? ZK_CONTAINER
                                  : ZK_PERSISTENT);
    if (opcode == ZK_OP_CREATE_TTL)
        jute_write_long(out, w->kind & ZK_TTL_MS_MAX);
}

static void end_multi(struct zk_reverse *r, struct buf *out)
{
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_ERROR, true, -1});
    zk_link_send(&r->link);
    r->asked_count++;
}

static void send_multi(struct zk_reverse *r)
{
    struct slice place =
        arena_printf(&r->memory, "%" PRId64 " %" PRId64, r->legacy->flip_revision, r->end);
    struct buf *out = zk_link_begin(&r->link, ZK_OP_MULTI, TAG(ASKED_MULTI));
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_SET_DATA, false, -1});
    zk_set_data_request_encode(
        out, &(struct zk_set_data_request){SLICE(ZK_REVERSE_MARKER), place, r->marker_version});
    for (size_t i = 0; i < r->write_count; i++)
        write_operation(out, &r->writes[i]);
    end_multi(r, out);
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
    struct jute_reader backlog =
        jute_reader_of(keyspace_backlog(r->legacy->ks, status->position).bytes, NULL);
    arena_reset(&r->memory);
    r->write_count = r->bytes = 0;
    for (r->end = status->position; backlog.rest.len; r->end++) {
        struct slice effects = jute_read_buffer(&backlog);
        bool fits = !r->write_count || r->bytes + effects.len < MULTI_BYTES;
        /* After a setACL the marker moves first, or a repeat could meet a later node of that name.
         */
        if (!fits || r->asked_count || !add_transaction(r, effects))
            break;
    }
    status->owed_revisions = (uint64_t)MAX(r->tree->zxid - r->legacy_zxid, 0);
    status->concluded = r->concluding && r->end == status->position && !status->owed_revisions;
    if (r->end > status->position)
        send_multi(r);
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
    l->trouble.status = ST_OK;
    r->marker_version = marker.stat.version;
}

/* As we have it now, or if it has gone here too, as a container that goes again by itself. */
static struct write restoration_of(const struct zk_reverse *r, struct slice path)
{
    const struct znode *n = zk_find(r->tree, path);
    if (!n || zk_owner_is_session(n->applied.owner))
        return (struct write){.opcode = ZK_OP_CREATE, .path = path, .kind = ZK_OWNER_CONTAINER};
    return (struct write){ZK_OP_CREATE, path, zk_node_data(n), n->applied.acl->encoded,
                          n->applied.owner};
}

static bool mend(struct zk_reverse *r, size_t place, int32_t code)
{
    struct write *w = &r->writes[place];
    struct slice missing = w->path;
    if (code == ZK_NO_NODE && w->opcode == ZK_OP_DELETE)
        memmove(w, w + 1, (--r->write_count - place) * sizeof *w);
    else if (code == ZK_NO_NODE &&
             (w->opcode == ZK_OP_SET_DATA || zk_path_parent(w->path, &missing)))
        insert(r, place, restoration_of(r, missing));
    else if (code == ZK_NODE_EXISTS) /* the ephemeral of a session that had ended here */
        insert(r, place, (struct write){.opcode = ZK_OP_DELETE, .path = w->path});
    else if (code == ZK_UNIMPLEMENTED && w->kind) /* it has no such nodes */
        w->kind = 0;
    else
        return false;
    return true;
}

static bool drop_kinds(struct zk_reverse *r)
{
    bool had_any = false;
    for (size_t i = 0; i < r->write_count; i++) {
        had_any |= r->writes[i].kind != 0;
        r->writes[i].kind = 0;
    }
    return had_any;
}

static void take_multi(struct zk_reverse *r, int32_t code, struct slice body)
{
    struct jute_reader in = jute_reader_of(body, NULL);
    struct zk_multi_header part = {0};
    size_t failed = 0;
    while (zk_multi_header_decode(&in, &part) && part.type == ZK_OP_ERROR && !part.done &&
           !jute_read_int(&in))
        failed++;
    if (code ? drop_kinds(r) /* 3.4 cannot read them */
             : part.type == ZK_OP_ERROR && failed && failed <= r->write_count &&
                   mend(r, failed - 1, part.err)) {
        send_multi(r);
    } else if (!code && part.type != ZK_OP_ERROR) {
        r->marker_version++;
        r->legacy->reverse.position = r->end;
    } else if (!code && !failed && part.err == ZK_BAD_VERSION) {
        r->legacy->reverse.in_touch = false;
    } else {
        get_stuck(r, "a write to",
                  failed && failed <= r->write_count ? r->writes[failed - 1].path
                                                     : SLICE(ZK_REVERSE_MARKER),
                  code ? code : part.err);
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
    else if (tag.data[0] == ASKED_ACL && reply->err && reply->err != ZK_BAD_VERSION &&
             reply->err != ZK_NO_NODE)
        zk_link_fail(link, "it has refused a setACL with error %d", reply->err);
}

static void caught_up(struct zk_link *link)
{
    struct zk_reverse *r = reverse_of(link);
    if (!r->asked_count && r->legacy->reverse.in_touch && r->concluding)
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
    arena_fini(&r->memory);
    free(r->writes);
    free(r);
    zk_legacy_of(l)->reverse = NULL;
}
