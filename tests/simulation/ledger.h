/* Every change that any proxy has applied, in the one order that all must agree on. A proxy that is
 * serving must hear each in turn, as its watchers would. */
#pragma once

#include "simulation/dialect.h"
#include "support/sim_cluster.h"

struct ledger_watcher {
    struct listener listener;
    struct keyspace_observer observer;
    struct ledger *ledger;
    struct sim_proxy *proxy;
    bool serving;
    size_t next;
};

struct ledger {
    const struct dialect *dialect;
    void (*entered)(struct ledger *, const struct event *); /* the first time that it is applied */
    struct arena memory;
    struct event *events;
    size_t count, capacity;
    struct ledger_watcher watchers[SIM_PROXIES];
};

void ledger_fini(struct ledger *l);
/* Once each time that the proxy starts. */
void ledger_watch(struct ledger *l, struct sim_proxy *p);

/* Fails unless each proxy's memory, and the records, are what the changes add up to. */
void ledger_check(const struct ledger *l, struct sim_cluster *c);
uint64_t ledger_hash(const struct ledger *l);

static inline int64_t ledger_revision(const struct ledger *l)
{
    return l->count ? l->events[l->count - 1].revision : 0;
}
