/* Three proxies of one etcd keyspace, on a simulated store, network and clock. */
#pragma once

#include "etcd/model/kv.h"
#include "keyspace/keyspace.h"
#include "support/sim_clock.h"
#include "support/sim_store.h"

enum {
    SIM_PROXIES = 3
};

struct sim_proxy {
    struct sim_cluster *cluster;
    struct peer_network network;
    char address[2];
    struct store *store;
    struct etcd_kv *kv;
    struct keyspace *keyspace; /* NULL while it is down */
    bool stopping;
    bool cut_off;

    /* For a test to set. */
    uint8_t newest_format; /* from its next start */
    size_t client_count;
    bool may_fail; /* and then `failure` says why */
    struct error failure;
};

struct sim_cluster {
    struct sim_clock clock;
    struct sim_store store;
    struct sim_proxy proxies[SIM_PROXIES];
    struct keyspace_config config;
    struct list links;
    struct timer delivery;
    uint64_t random;
};

/* $OXBRIDGE_SIM_SEEDS, or a few. */
uint64_t sim_seed_count(void);
/* Drops the log, unless $OXBRIDGE_SIM_LOG is set. */
void sim_quieten(void);

/* Starts no proxy. */
void sim_cluster_init(struct sim_cluster *c, uint64_t seed);
void sim_cluster_fini(struct sim_cluster *c);

void sim_start(struct sim_proxy *p);
/* A crash is a stop while it is cut off. */
void sim_stop(struct sim_proxy *p);
/* From the store and from its peers. */
void sim_cut_off(struct sim_proxy *p, bool cut_off);
/* Heals every fault, starts every proxy, and runs until all is quiet. */
void sim_settle(struct sim_cluster *c);
/* NULL if none thinks that it is. */
struct sim_proxy *sim_sequencer(struct sim_cluster *c);

static inline bool sim_serving(const struct sim_proxy *p)
{
    return p->keyspace && keyspace_serving(p->keyspace);
}
