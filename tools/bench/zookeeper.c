#include "base/memory.h"
#include "bench.h"
#include "protocols/zookeeper.jute.h"

enum {
    SESSION_TIMEOUT_MS = 40000
};

enum stage {
    STAGE_HANDSHAKE,
    STAGE_PARENT,
    STAGE_WATCHING,
    STAGE_RUNNING,
    STAGE_CLOSING,
    STAGE_REOPENING,
};

/* Replies come in order, so the slots in flight are a ring, indexed by xid. */
struct session {
    struct connection *connection;
    enum stage stage;
    struct slot **ring;
    uint32_t sent, answered;
    int64_t zxid;
};

static size_t begin_request(struct session *s, int32_t opcode)
{
    size_t start = jute_begin_buffer(&s->connection->out);
    zk_request_header_encode(&s->connection->out,
                             &(struct zk_request_header){(int32_t)(s->sent++ & INT32_MAX), opcode});
    return start;
}

static void end_frame(struct session *s, size_t start)
{
    jute_end_buffer(&s->connection->out, start);
    connection_send(s->connection);
}

static void send_create(struct session *s, struct slice path, struct slice data,
                        enum zk_create_mode mode)
{
    struct zk_acl open = {ZK_PERM_ALL, {SLICE("world"), SLICE("anyone")}};
    size_t start = begin_request(s, ZK_OP_CREATE);
    zk_create_request_encode(&s->connection->out,
                             &(struct zk_create_request){path, data, {&open, 1}, mode});
    end_frame(s, start);
}

static void write_overwrite(struct bench *b, struct buf *out, uint64_t key)
{
    zk_set_data_request_encode(
        out, &(struct zk_set_data_request){bench_key(b, key), bench_value(b, key), ZK_ANY_VERSION});
}

static void write_multi(struct bench *b, struct buf *out, const struct slot *slot)
{
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_CHECK, false, -1});
    zk_version_request_encode(
        out, &(struct zk_version_request){bench_key(b, slot->key), ZK_ANY_VERSION});
    for (uint64_t i = 0; i < TRANSACTION_KEYS; i++) {
        zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_SET_DATA, false, -1});
        write_overwrite(b, out, bench_transaction_key(slot, i));
    }
    zk_multi_header_encode(out, &(struct zk_multi_header){ZK_OP_ERROR, true, -1});
}

static void send_request(struct slot *slot)
{
    static const int32_t opcodes[] = {[ACTION_OVERWRITE] = ZK_OP_SET_DATA,
                                      [ACTION_READ] = ZK_OP_GET_DATA,
                                      [ACTION_TRANSACT] = ZK_OP_MULTI,
                                      [ACTION_LIST] = ZK_OP_GET_CHILDREN,
                                      [ACTION_CHURN] = ZK_OP_CREATE};
    struct bench *b = slot->client->bench;
    struct session *s = slot->client->state;
    s->ring[s->sent % b->options->in_flight] = slot;
    if (slot->action == ACTION_INSERT || slot->action == ACTION_LOAD ||
        slot->action == ACTION_CHURN) {
        send_create(s, bench_key(b, slot->key), bench_value(b, slot->key),
                    slot->action == ACTION_CHURN ? ZK_EPHEMERAL_SEQUENTIAL : ZK_PERSISTENT);
        return;
    }
    struct buf *out = &s->connection->out;
    size_t start = begin_request(s, opcodes[slot->action]);
    if (slot->action == ACTION_OVERWRITE)
        write_overwrite(b, out, slot->key);
    else if (slot->action == ACTION_TRANSACT)
        write_multi(b, out, slot);
    else
        zk_read_request_encode(out,
                               &(struct zk_read_request){slot->action == ACTION_LIST
                                                             ? slice_of_string(b->options->prefix)
                                                             : bench_key(b, slot->key),
                                                         false});
    end_frame(s, start);
}

static bool stat_is_right(struct bench *b, bool written, int64_t zxid, struct jute_reader *in)
{
    struct zk_stat stat;
    return zk_stat_decode(in, &stat) && stat.data_length == (int32_t)b->options->value_bytes &&
           stat.mzxid <= zxid && (!written || stat.version != 0);
}

static bool multi_is_right(struct bench *b, int64_t zxid, struct jute_reader *in)
{
    struct zk_multi_header header;
    bool right = zk_multi_header_decode(in, &header) && header.type == ZK_OP_CHECK;
    for (int i = 0; right && i < TRANSACTION_KEYS; i++)
        right = zk_multi_header_decode(in, &header) && header.type == ZK_OP_SET_DATA &&
                stat_is_right(b, true, zxid, in);
    return right;
}

static bool children_are_right(struct bench *b, struct jute_reader *in)
{
    uint64_t count = (uint64_t)jute_read_int(in);
    for (uint64_t i = 0; i < count && !in->failed; i++)
        jute_read_buffer(in);
    return count == b->options->keys && !in->failed && !in->rest.len;
}

static bool body_is_right(struct bench *b, const struct slot *slot, int64_t zxid,
                          struct jute_reader *in)
{
    switch (slot->action) {
    case ACTION_READ:
        return slice_equal(jute_read_buffer(in), bench_value(b, slot->key)) &&
               stat_is_right(b, false, zxid, in);
    case ACTION_OVERWRITE:
        return stat_is_right(b, true, zxid, in);
    case ACTION_TRANSACT:
        return multi_is_right(b, zxid, in);
    case ACTION_LIST:
        return children_are_right(b, in);
    case ACTION_CHURN:
        return slice_starts_with(jute_read_buffer(in), bench_key(b, slot->key));
    default:
        return slice_equal(jute_read_buffer(in), bench_key(b, slot->key));
    }
}

static void check_reply(struct client *c, const struct zk_reply_header *header,
                        struct jute_reader *in)
{
    struct bench *b = c->bench;
    struct session *s = c->state;
    struct slot *slot = s->ring[(s->answered - 1) % b->options->in_flight];
    if (slot->action == ACTION_LOAD && header->err == ZK_NODE_EXISTS) {
        slot->action = ACTION_OVERWRITE;
        send_request(slot);
    } else if (header->err != ZK_OK) {
        bench_fail(b, "error %d for %.*s%s", header->err, SLICE_ARG(bench_key(b, slot->key)),
                   header->err == ZK_NODE_EXISTS ? ", which exists: inserts need a new --prefix"
                                                 : "");
    } else if (!body_is_right(b, slot, header->zxid, in)) {
        bench_fail(b, "wrong reply for %.*s", SLICE_ARG(bench_key(b, slot->key)));
    } else if (slot->action == ACTION_CHURN) {
        s->stage = STAGE_CLOSING;
        end_frame(s, begin_request(s, ZK_OP_CLOSE_SESSION));
    } else {
        bench_completed(slot);
    }
}

static void check_event(struct bench *b, struct jute_reader *in)
{
    struct zk_event event;
    if (zk_event_decode(in, &event) && event.type == ZK_EVENT_DATA_CHANGED &&
        slice_equal(event.path, bench_key(b, 0)))
        bench_heard(b);
    else
        bench_fail(b, "wrong event for %.*s", SLICE_ARG(bench_key(b, 0)));
}

static void open_session(struct client *c);

static void take_handshake(struct client *c, struct jute_reader *in)
{
    struct session *s = c->state;
    struct zk_connect_response response;
    if (!zk_connect_response_decode(in, &response) || !response.session_id) {
        bench_fail(c->bench, "the server has given no session");
    } else if (s->stage == STAGE_REOPENING) {
        s->stage = STAGE_RUNNING;
        bench_completed(&c->slots[0]);
    } else {
        s->stage = STAGE_PARENT;
        send_create(s, slice_of_string(c->bench->options->prefix), SLICE(""), ZK_PERSISTENT);
    }
}

static void take_frame(struct client *c, struct slice frame)
{
    struct session *s = c->state;
    struct jute_reader in = jute_reader_of(frame, NULL);
    struct zk_reply_header header;
    if (s->stage == STAGE_HANDSHAKE || s->stage == STAGE_REOPENING) {
        take_handshake(c, &in);
    } else if (zk_reply_header_decode(&in, &header) && header.xid == ZK_XID_NOTIFICATION) {
        check_event(c->bench, &in);
    } else if (in.failed || s->answered == s->sent ||
               header.xid != (int32_t)(s->answered++ & INT32_MAX) || header.zxid < s->zxid) {
        bench_fail(c->bench, "a reply is out of order");
    } else if (s->stage == STAGE_RUNNING) {
        s->zxid = header.zxid;
        check_reply(c, &header, &in);
    } else if (header.err != ZK_OK && header.err != ZK_NODE_EXISTS) {
        bench_fail(c->bench, "error %d %s %s", header.err,
                   s->stage == STAGE_PARENT ? "creating" : "under", c->bench->options->prefix);
    } else if (s->stage == STAGE_CLOSING) {
        connection_close(s->connection);
        s->stage = STAGE_REOPENING;
        open_session(c);
    } else {
        s->stage = STAGE_RUNNING;
        bench_connected(c->bench);
    }
}

static size_t received(struct connection *connection, struct slice bytes)
{
    struct client *c = connection->owner;
    for (struct jute_reader in = jute_reader_of(bytes, NULL);;) {
        size_t used = bytes.len - in.rest.len;
        struct slice frame = jute_read_buffer(&in);
        if (in.failed || c->bench->failure.status != ST_OK)
            return used;
        take_frame(c, frame);
    }
}

static void lost(struct connection *connection, const struct error *why)
{
    struct client *c = connection->owner;
    ((struct session *)c->state)->connection = NULL;
    bench_fail(c->bench, "%s", why->message);
}

static void open_session(struct client *c)
{
    static const struct connection_ops ops = {.received = received, .lost = lost};
    static const uint8_t no_password[ZK_PASSWORD_BYTES];
    struct session *s = c->state;
    s->connection = connection_open(&c->bench->loop, &c->bench->address, NULL, &ops, c);
    size_t start = jute_begin_buffer(&s->connection->out);
    zk_connect_request_encode(
        &s->connection->out,
        &(struct zk_connect_request){.timeout_ms = SESSION_TIMEOUT_MS,
                                     .password = slice_of(no_password, sizeof no_password)});
    end_frame(s, start);
}

static void connect_client(struct client *c)
{
    struct session *s = c->state = xcalloc(1, sizeof *s);
    s->ring = xcalloc(c->bench->options->in_flight, sizeof(struct slot *));
    open_session(c);
}

static void watch(struct client *c)
{
    struct session *s = c->state;
    s->stage = STAGE_WATCHING;
    c->bench->watchers++;
    size_t start = begin_request(s, ZK_OP_ADD_WATCH);
    zk_watch_request_encode(
        &s->connection->out,
        &(struct zk_watch_request){bench_key(c->bench, 0), ZK_ADD_WATCH_PERSISTENT});
    end_frame(s, start);
}

static void disconnect(struct client *c)
{
    struct session *s = c->state;
    if (s->connection) {
        end_frame(s, begin_request(s, ZK_OP_CLOSE_SESSION));
        connection_finish(s->connection);
    }
    free(s->ring);
    free(s);
}

const struct driver zookeeper_driver = {"zk", connect_client, send_request, watch, disconnect};
