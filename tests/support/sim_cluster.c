#include "support/sim_cluster.h"

#include <criterion/criterion.h>

#include "support/sim_seeds.h"

enum {
    SKEW_MS_MAX = 3600000,
    /* Longer than any late write, stalled request or stop. */
    AFTERMATH_MS = 6000,
    POLL_MS = 50,
};

static void failed(void *proxy, const struct error *why)
{
    struct sim_proxy *p = proxy;
    sim_expect(p->may_fail, "%s", why->message);
    p->failure = *why;
}

static size_t client_count(void *proxy)
{
    return ((const struct sim_proxy *)proxy)->client_count;
}

void sim_start(struct sim_proxy *p)
{
    struct sim_cluster *c = p->cluster;
    struct scheduler *scheduler = &p->thread->loop.scheduler;
    if (p->keyspace)
        return;
    p->store = sim_store_connect(&c->store, scheduler);
    p->model = c->program.model_new(random_next(&c->random));
    struct keyspace_config config = c->config;
    config.client_address = p->host.address;
    config.member_id = (uint64_t)p->host.address[0];
    config.peers = &p->host.peers;
    config.newest_format = p->newest_format;
    config.client_count = client_count;
    config.context = p;
    p->failure = (struct error){0};
    config.random = random_next(&c->random);
    p->keyspace = keyspace_new(&config, scheduler, p->store, p->model);
    if (c->program.started)
        c->program.started(p);
}

static void store_closed(void *proxy)
{
    struct sim_proxy *p = proxy;
    keyspace_free(p->keyspace);
    if (p->cluster->program.stopped)
        p->cluster->program.stopped(p);
    p->cluster->program.model_free(p->model);
    sim_host_leave(&p->host);
    p->keyspace = NULL;
    p->stopping = p->host.cut_off = false;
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
    if (p->cluster->program.stopping)
        p->cluster->program.stopping(p);
    keyspace_stop(p->keyspace, stopped, p);
}

void sim_sever(struct sim_proxy *p, bool from_store, bool from_peers)
{
    if (!p->keyspace || p->stopping)
        return;
    p->host.cut_off = from_peers;
    sim_store_cut_off(p->store, from_store);
}

struct sim_proxy *sim_sequencer(struct sim_cluster *c)
{
    for (struct sim_proxy *p = c->proxies; p != c->proxies + SIM_PROXIES; p++)
        if (sim_serving(p) && keyspace_stats(p->keyspace).sequencer)
            return p;
    return NULL;
}

/* Does it to each proxy, again and again until it has had its effect. */
static void bring_about(struct sim_cluster *c, void (*act)(struct sim_proxy *), bool serving)
{
    for (uint64_t waited_ms = 0;; waited_ms += POLL_MS) {
        size_t done = 0;
        for (struct sim_proxy *p = c->proxies; p != c->proxies + SIM_PROXIES; p++) {
            act(p);
            done += serving ? sim_serving(p) : !p->keyspace;
        }
        if (done == SIM_PROXIES)
            return;
        sim_expect(waited_ms < 2 * (uint64_t)AFTERMATH_MS, "the proxies do not %s",
                   serving ? "start" : "stop");
        sim_clock_advance(&c->clock, POLL_MS);
    }
}

void sim_start_all(struct sim_cluster *c)
{
    bring_about(c, sim_start, true);
}

void sim_stop_all(struct sim_cluster *c)
{
    bring_about(c, sim_stop, false);
}

void sim_settle(struct sim_cluster *c)
{
    c->store.fault_permille = 0;
    for (int round = 0; round < 3; round++) {
        for (struct sim_proxy *p = c->proxies; p != c->proxies + SIM_PROXIES; p++) {
            p->thread->paused_until_ms = 0;
            sim_cut_off(p, false);
            sim_start(p);
        }
        sim_clock_advance(&c->clock, AFTERMATH_MS);
    }
    for (size_t i = 0; i < SIM_PROXIES; i++)
        sim_expect(sim_serving(&c->proxies[i]), "proxy %zu has not recovered", i);
    sim_expect(sim_sequencer(c) && !keyspace_stats(sim_sequencer(c)->keyspace).record_backlog,
               "the records have not caught up");
}

void sim_quieten(void)
{
    /* The stream only, so that a sanitizer's report still gets out. */
    if (!getenv("OXBRIDGE_SIM_LOG"))
        stderr = fopen("/dev/null", "w");
}

static struct model *new_kv(uint64_t seed)
{
    return &kv_new(&(struct kv_rules){.quota_bytes = UINT64_MAX}, seed)->model;
}

static void free_kv(struct model *m)
{
    kv_free(CONTAINER_OF(m, struct etcd_kv, model));
}

void sim_cluster_init(struct sim_cluster *c, uint64_t seed)
{
    sim_seed = c->random = seed;
    c->program = (struct sim_program){.model_new = new_kv, .model_free = free_kv};
    c->config = (struct keyspace_config){.name = "sim",
                                         .prefix = "",
                                         .checkpoint_bytes = 20000,
                                         .record_lag_ms = 30000,
                                         .failed = failed};
    sim_clock_init(&c->clock);
    sim_store_init(&c->store, &c->clock.scheduler, random_next(&c->random));
    sim_network_init(&c->network, &c->store.fault_permille, random_next(&c->random));
    for (size_t i = 0; i < SIM_PROXIES; i++) {
        struct sim_proxy *p = &c->proxies[i];
        *p = (struct sim_proxy){.cluster = c, .number = i, .thread = &c->clock.threads[i]};
        p->thread->skew_ms = random_below(&c->random, SKEW_MS_MAX);
        sim_host_init(&p->host, &c->network, i, &p->thread->loop.scheduler);
    }
}

static void expect_idle(struct scheduler *s)
{
    sim_expect(!s->timers.count, "a timer has been left running");
    scheduler_fini(s);
}

void sim_cluster_fini(struct sim_cluster *c)
{
    sim_stop_all(c);
    sim_clock_advance(&c->clock, AFTERMATH_MS);
    sim_network_fini(&c->network);
    sim_store_fini(&c->store);
    expect_idle(&c->clock.scheduler);
    for (size_t i = 0; i < SIM_PROXIES; i++)
        expect_idle(&c->clock.threads[i].loop.scheduler);
}
