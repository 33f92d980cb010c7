#include "base/memory.h"
#include "bench.h"
#include "net/grpc_client.h"
#include "protocols/etcd.pb-c.h"

struct call {
    struct grpc_stream stream;
    struct slot *slot;
    int64_t revision_before; /* the highest that its connection had seen when it was sent */
    bool answered;
};

struct channel {
    struct http_client http;
    struct call *calls;
    struct arena scratch;
    int64_t revision;
    bool greeted;
};

static struct channel *channel_of(const struct call *call)
{
    return call->slot->client->state;
}

static bool range_is_right(struct bench *b, uint64_t key, const Etcdserverpb__RangeResponse *r)
{
    return r->count == 1 && r->n_kvs == 1 &&
           slice_equal(protobuf_slice(r->kvs[0]->key), bench_key(b, key)) &&
           slice_equal(protobuf_slice(r->kvs[0]->value), bench_value(b, key));
}

/* A write's revision is above all that were known before it, and a read's is not below them. */
static void replied(struct grpc_stream *stream, struct slice bytes)
{
    struct call *call = CONTAINER_OF(stream, struct call, stream);
    struct channel *channel = channel_of(call);
    bool reads = call->slot->action == ACTION_READ;
    arena_reset(&channel->scratch);
    const Etcdserverpb__RangeResponse *range =
        reads ? protobuf_decode(&etcdserverpb__range_response__descriptor, bytes, &channel->scratch)
              : NULL;
    const Etcdserverpb__PutResponse *put =
        reads ? NULL
              : protobuf_decode(&etcdserverpb__put_response__descriptor, bytes, &channel->scratch);
    const Etcdserverpb__ResponseHeader *header = range ? range->header : put ? put->header : NULL;
    call->answered = header && header->revision >= call->revision_before + !reads &&
                     (!range || !channel->greeted ||
                      range_is_right(call->slot->client->bench, call->slot->key, range));
    if (call->answered)
        channel->revision = MAX(channel->revision, header->revision);
}

static void ended(struct grpc_stream *stream, enum grpc_code code, const char *why)
{
    struct call *call = CONTAINER_OF(stream, struct call, stream);
    struct bench *b = call->slot->client->bench;
    if (code != GRPC_OK) {
        bench_fail(b, "gRPC status %d: %s", code, why);
    } else if (!call->answered) {
        bench_fail(b, "wrong reply for %.*s", SLICE_ARG(bench_key(b, call->slot->key)));
    } else if (channel_of(call)->greeted) {
        bench_completed(call->slot);
    } else {
        channel_of(call)->greeted = true;
        bench_connected(b);
    }
}

static void send_request(struct slot *slot)
{
    struct bench *b = slot->client->bench;
    struct channel *channel = slot->client->state;
    struct call *call = &channel->calls[slot - slot->client->slots];
    *call = (struct call){{.message = replied, .ended = ended}, slot, channel->revision, false};
    Etcdserverpb__RangeRequest range = ETCDSERVERPB__RANGE_REQUEST__INIT;
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    bool reads = slot->action == ACTION_READ;
    range.key = put.key = protobuf_bytes(bench_key(b, slot->key));
    if (!reads)
        put.value = protobuf_bytes(bench_value(b, slot->key));
    grpc_stream_open(&call->stream, &channel->http,
                     reads ? "/etcdserverpb.KV/Range" : "/etcdserverpb.KV/Put", NULL, 0);
    grpc_stream_send(&call->stream, reads ? &range.base : &put.base);
    grpc_stream_end_input(&call->stream);
}

/* One read opens the connection, so that the measurement does not include it. */
static void connect_client(struct client *c)
{
    struct channel *channel = c->state = xcalloc(1, sizeof *channel);
    channel->http = (struct http_client){.loop = &c->bench->loop, .address = c->bench->address};
    channel->calls = xcalloc(c->bench->options->in_flight, sizeof *channel->calls);
    c->slots[0].action = ACTION_READ;
    send_request(&c->slots[0]);
}

static void disconnect(struct client *c)
{
    struct channel *channel = c->state;
    for (uint64_t i = 0; i < c->bench->options->in_flight; i++)
        grpc_stream_cancel(&channel->calls[i].stream);
    http_client_disconnect(&channel->http, "the benchmark is over");
    arena_fini(&channel->scratch);
    free(channel->calls);
    free(channel);
}

const struct driver etcd_driver = {"etcd", connect_client, send_request, disconnect};
