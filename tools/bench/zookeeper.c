#include "base/memory.h"
#include "bench.h"
#include "protocols/zookeeper.jute.h"

enum {
    SESSION_TIMEOUT_MS = 40000
};

enum stage {
    STAGE_HANDSHAKE,
    STAGE_PARENT,
    STAGE_RUNNING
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

static void send_create(struct session *s, struct slice path, struct slice data)
{
    struct zk_acl open = {ZK_PERM_ALL, {SLICE("world"), SLICE("anyone")}};
    size_t start = begin_request(s, ZK_OP_CREATE);
    zk_create_request_encode(&s->connection->out,
                             &(struct zk_create_request){path, data, {&open, 1}, ZK_PERSISTENT});
    end_frame(s, start);
}

static void send_request(struct slot *slot)
{
    struct bench *b = slot->client->bench;
    struct session *s = slot->client->state;
    struct slice path = bench_key(b, slot->key);
    s->ring[s->sent % b->options->in_flight] = slot;
    if (slot->action == ACTION_INSERT || slot->action == ACTION_LOAD) {
        send_create(s, path, bench_value(b, slot->key));
        return;
    }
    size_t start = begin_request(s, slot->action == ACTION_READ ? ZK_OP_GET_DATA : ZK_OP_SET_DATA);
    if (slot->action == ACTION_READ)
        zk_read_request_encode(&s->connection->out, &(struct zk_read_request){path, false});
    else
        zk_set_data_request_encode(
            &s->connection->out,
            &(struct zk_set_data_request){path, bench_value(b, slot->key), ZK_ANY_VERSION});
    end_frame(s, start);
}

static bool body_is_right(struct bench *b, const struct slot *slot, int64_t zxid,
                          struct jute_reader *in)
{
    if (slot->action == ACTION_INSERT || slot->action == ACTION_LOAD)
        return slice_equal(jute_read_buffer(in), bench_key(b, slot->key));
    if (slot->action == ACTION_READ &&
        !slice_equal(jute_read_buffer(in), bench_value(b, slot->key)))
        return false;
    struct zk_stat stat;
    return zk_stat_decode(in, &stat) && stat.data_length == (int32_t)b->options->value_bytes &&
           stat.mzxid <= zxid && (slot->action == ACTION_READ || stat.version != 0);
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
    } else if (body_is_right(b, slot, header->zxid, in)) {
        bench_completed(slot);
    } else {
        bench_fail(b, "wrong reply for %.*s", SLICE_ARG(bench_key(b, slot->key)));
    }
}

static void take_frame(struct client *c, struct slice frame)
{
    struct session *s = c->state;
    struct jute_reader in = jute_reader_of(frame, NULL);
    struct zk_reply_header header;
    if (s->stage == STAGE_HANDSHAKE) {
        s->stage = STAGE_PARENT;
        send_create(s, slice_of_string(c->bench->options->prefix), SLICE(""));
    } else if (!zk_reply_header_decode(&in, &header) || s->answered == s->sent ||
               header.xid != (int32_t)(s->answered++ & INT32_MAX) || header.zxid < s->zxid) {
        bench_fail(c->bench, "a reply is out of order");
    } else if (s->stage == STAGE_RUNNING) {
        s->zxid = header.zxid;
        check_reply(c, &header, &in);
    } else if (header.err == ZK_OK || header.err == ZK_NODE_EXISTS) {
        s->stage = STAGE_RUNNING;
        bench_connected(c->bench);
    } else {
        bench_fail(c->bench, "error %d creating %s", header.err, c->bench->options->prefix);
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

static void connect_client(struct client *c)
{
    static const struct connection_ops ops = {.received = received, .lost = lost};
    static const uint8_t no_password[ZK_PASSWORD_BYTES];
    struct session *s = c->state = xcalloc(1, sizeof *s);
    s->ring = xcalloc(c->bench->options->in_flight, sizeof(struct slot *));
    s->connection = connection_open(&c->bench->loop, &c->bench->address, NULL, &ops, c);
    size_t start = jute_begin_buffer(&s->connection->out);
    zk_connect_request_encode(
        &s->connection->out,
        &(struct zk_connect_request){.timeout_ms = SESSION_TIMEOUT_MS,
                                     .password = slice_of(no_password, sizeof no_password)});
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

const struct driver zookeeper_driver = {"zk", connect_client, send_request, disconnect};
