#include "admin/host.h"

#include <unistd.h>

#include "base/random.h"
#include "net/address.h"

static void report_failure(struct errand *errand)
{
    struct host *h = CONTAINER_OF(errand, struct host, report_failure);
    h->failed(h, &h->failure);
}

static void fail(void *host, const struct error *why)
{
    struct host *h = host;
    if (h->failure.status != ST_OK)
        return;
    h->failure = *why;
    courier_send(h->owner, &h->report_failure, report_failure);
}

/* Proxies on different machines may well have the same address, such as 127.0.0.1:2181. */
static uint64_t member_id_of(const char *client_address)
{
    char machine[ADDRESS_HOST_BYTES] = "";
    gethostname(machine, sizeof machine - 1);
    return map_hash(map_hash(0, slice_of_string(machine)), slice_of_string(client_address)) >> 1 |
           1;
}

static void connected(void *host, const struct error *failure)
{
    struct host *h = host;
    struct error err;
    if (!failure)
        h->front_end = h->protocol->open(h->protocol_config, &h->loop, random_seed(), &err);
    if (!h->front_end) {
        fail(h, failure ? failure : &err);
        return;
    }
    struct keyspace_config config = h->config;
    config.client_address = h->front_end->client_address;
    config.member_id = member_id_of(config.client_address);
    config.random = random_seed();
    config.failed = fail;
    config.context = h;
    h->keyspace = keyspace_new(&config, &h->loop.scheduler, h->store, h->front_end->model);
    h->protocol->serve(h->front_end, h->keyspace);
}

static void report_end(struct errand *errand)
{
    struct host *h = CONTAINER_OF(errand, struct host, report_end);
    uv_thread_join(&h->thread);
    h->ended(h);
}

static void run(void *host)
{
    struct host *h = host;
    store_connect(h->source, &h->loop, &h->store, connected, h);
    loop_run(&h->loop);
    courier_close(&h->courier);
    if (h->keyspace)
        keyspace_free(h->keyspace);
    loop_fini(&h->loop);
    if (h->front_end)
        h->protocol->free(h->front_end);
    courier_send(h->owner, &h->report_end, report_end);
}

enum status host_start(struct host *h, struct error *err)
{
    if (loop_init(&h->loop, err) != ST_OK)
        return err->status;
    courier_init(&h->courier, &h->loop);
    int failure = uv_thread_create(&h->thread, run, h);
    if (!failure)
        return ST_OK;
    courier_close(&h->courier);
    loop_fini(&h->loop);
    return error_set(err, ST_IO, "cannot start a thread: %s", uv_strerror(failure));
}

static void store_closed(void *host)
{
    loop_stop(&((struct host *)host)->loop);
}

static void close_store(void *host)
{
    struct host *h = host;
    store_close(h->store, store_closed, h);
}

static void stop(struct errand *errand)
{
    struct host *h = CONTAINER_OF(errand, struct host, stop);
    if (!h->keyspace) {
        close_store(h);
        return;
    }
    h->protocol->close(h->front_end);
    keyspace_stop(h->keyspace, close_store, h);
}

void host_stop(struct host *h)
{
    courier_send(&h->courier, &h->stop, stop);
}
