#include "support/sim_cluster.h"

#include <criterion/criterion.h>

#include "base/memory.h"
#include "base/random.h"

/* One end of a link. What is sent waits in the other end's inbox. */
struct end {
    struct peer_link link;
    struct list list;
    struct sim_proxy *proxy;
    struct end *other; /* NULL once it has gone */
    struct spool inbox;
    bool accepted, closed;
    uint64_t stalled_until_ms;
};

static struct end *end_of(const struct peer_link *link)
{
    return CONTAINER_OF(link, struct end, link);
}

static struct end *new_end(struct sim_proxy *p)
{
    struct end *e = xcalloc(1, sizeof *e);
    e->proxy = p;
    list_append(&p->cluster->links, &e->list);
    return e;
}

static void close_link(struct peer_link *link)
{
    struct end *e = end_of(link);
    e->closed = true;
    if (e->other)
        e->other->other = NULL;
    e->other = NULL;
}

static struct peer_link *connect_link(struct peer_network *network, const char *address)
{
    struct sim_proxy *p = CONTAINER_OF(network, struct sim_proxy, network);
    struct end *near = new_end(p);
    near->accepted = true;
    near->other = new_end(&p->cluster->proxies[address[0] - '0']);
    near->other->other = near;
    return &near->link;
}

static void send_message(struct peer_link *link, struct slice head, struct slice body)
{
    struct end *far = end_of(link)->other;
    if (!far)
        return;
    buf_append(spool_begin(&far->inbox), head);
    buf_append(&far->inbox.bytes, body);
    spool_end(&far->inbox);
}

static size_t unsent_bytes(const struct peer_link *link)
{
    const struct end *far = end_of(link)->other;
    return far ? far->inbox.bytes.len - far->inbox.taken : 0;
}

static void join(struct peer_network *network, int64_t keyspace_id, struct slice secret)
{
    (void)network;
    cr_assert(keyspace_id > 0 && secret.len >= 32);
}

/* What a closed end had sent may still arrive, and late. */
static void serve_end(struct sim_cluster *c, struct end *e)
{
    struct sim_proxy *p = e->proxy;
    bool faulty = random_below(&c->random, 50000) < c->store.fault_permille;
    if (faulty && random_below(&c->random, 2)) {
        e->stalled_until_ms = c->clock.now_ms + random_below(&c->random, 1500);
    } else if (faulty || !p->keyspace || !p->network.accepted ||
               (!e->other && spool_empty(&e->inbox))) {
        close_link(&e->link);
        if (e->accepted)
            e->link.lost(&e->link, &(struct error){ST_IO, "simulated fault"});
    } else if (!e->accepted) {
        e->accepted = true;
        p->network.accepted(p->network.context, &e->link);
    } else {
        while (!e->closed && !spool_empty(&e->inbox) && random_below(&c->random, 8))
            e->link.received(&e->link, spool_take(&e->inbox));
    }
}

static void free_end(struct end *e)
{
    list_remove(&e->list);
    spool_fini(&e->inbox);
    free(e);
}

static void deliver(struct timer *timer)
{
    struct sim_cluster *c = CONTAINER_OF(timer, struct sim_cluster, delivery);
    timer_start(timer, 1);
    list_for_each (link, &c->links) {
        struct end *e = CONTAINER_OF(link, struct end, list);
        if (e->closed)
            free_end(e);
        else if (c->clock.now_ms >= e->stalled_until_ms && !e->proxy->cut_off &&
                 !(e->other && e->other->proxy->cut_off))
            serve_end(c, e);
    }
}

static void failed(void *proxy, const struct error *why)
{
    struct sim_proxy *p = proxy;
    cr_assert(p->may_fail, "%s", why->message);
    p->failure = *why;
}

static size_t client_count(void *proxy)
{
    return ((const struct sim_proxy *)proxy)->client_count;
}

void sim_start(struct sim_proxy *p)
{
    struct sim_cluster *c = p->cluster;
    if (p->keyspace)
        return;
    p->cut_off = false;
    p->network = (struct peer_network){p->address,   join,       connect_link, send_message,
                                       unsent_bytes, close_link, NULL,         NULL};
    p->store = sim_store_connect(&c->store);
    p->kv = kv_new(&(struct kv_rules){.quota_bytes = UINT64_MAX}, random_next(&c->random));
    struct keyspace_config config = c->config;
    config.client_address = p->address;
    config.member_id = (uint64_t)p->address[0];
    config.peers = &p->network;
    config.newest_format = p->newest_format;
    config.client_count = client_count;
    config.context = p;
    p->failure = (struct error){0};
    config.random = random_next(&c->random);
    p->keyspace = keyspace_new(&config, &c->clock.scheduler, p->store, &p->kv->model);
}

static void store_closed(void *proxy)
{
    struct sim_proxy *p = proxy;
    keyspace_free(p->keyspace);
    kv_free(p->kv);
    p->keyspace = NULL;
    p->stopping = p->cut_off = false;
}

static void stopped(void *proxy)
{
    store_close(((struct sim_proxy *)proxy)->store, store_closed, proxy);
}

void sim_stop(struct sim_proxy *p)
{
    if (!p->keyspace || p->stopping)
        return;
    p->stopping = true;
    keyspace_stop(p->keyspace, stopped, p);
}

void sim_cut_off(struct sim_proxy *p, bool cut_off)
{
    if (!p->keyspace || p->stopping)
        return;
    p->cut_off = cut_off;
    sim_store_cut_off(p->store, cut_off);
}

struct sim_proxy *sim_sequencer(struct sim_cluster *c)
{
    for (struct sim_proxy *p = c->proxies; p != c->proxies + SIM_PROXIES; p++)
        if (sim_serving(p) && keyspace_stats(p->keyspace).sequencer)
            return p;
    return NULL;
}

void sim_settle(struct sim_cluster *c)
{
    c->store.fault_permille = 0;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < SIM_PROXIES; i++) {
            sim_cut_off(&c->proxies[i], false);
            sim_start(&c->proxies[i]);
        }
        sim_clock_advance(&c->clock, 6000);
    }
    for (size_t i = 0; i < SIM_PROXIES; i++)
        cr_assert(sim_serving(&c->proxies[i]), "proxy %zu has not recovered", i);
    cr_assert_eq(keyspace_stats(sim_sequencer(c)->keyspace).record_backlog, 0);
}

uint64_t sim_seed_count(void)
{
    const char *seeds = getenv("OXBRIDGE_SIM_SEEDS");
    return seeds ? strtoull(seeds, NULL, 10) : 12;
}

void sim_quieten(void)
{
    /* The stream only, so that a sanitizer's report still gets out. */
    if (!getenv("OXBRIDGE_SIM_LOG"))
        stderr = fopen("/dev/null", "w");
}

void sim_cluster_init(struct sim_cluster *c, uint64_t seed)
{
    *c = (struct sim_cluster){.random = seed,
                              .config = {.name = "sim",
                                         .prefix = "",
                                         .checkpoint_bytes = 20000,
                                         .record_lag_ms = 30000,
                                         .failed = failed}};
    sim_clock_init(&c->clock);
    sim_store_init(&c->store, &c->clock.scheduler, random_next(&c->random));
    list_init(&c->links);
    for (size_t i = 0; i < SIM_PROXIES; i++)
        c->proxies[i] = (struct sim_proxy){.cluster = c, .address = {(char)('0' + i)}};
    timer_init(&c->delivery, &c->clock.scheduler, deliver);
    timer_start(&c->delivery, 1);
}

void sim_cluster_fini(struct sim_cluster *c)
{
    for (size_t i = 0; i < SIM_PROXIES; i++)
        sim_stop(&c->proxies[i]);
    sim_clock_advance(&c->clock, 6000);
    list_for_each (link, &c->links)
        free_end(CONTAINER_OF(link, struct end, list));
    timer_stop(&c->delivery);
    sim_store_fini(&c->store);
    cr_assert_eq(c->clock.scheduler.timers.count, 0, "a timer has been left running");
    scheduler_fini(&c->clock.scheduler);
}
