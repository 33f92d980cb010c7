/* What befalls a simulated cluster. Each seed has its own mix, so that rare ones get their turn. */
#pragma once

#include "support/sim_cluster.h"

struct faults {
    struct sim_cluster *cluster;
    uint64_t kinds; /* a bit for each that this seed has */
    uint64_t one_in;
    uint64_t heal_at_ms[SIM_PROXIES];
};

/* Also makes the store and the network faulty. */
void faults_begin(struct faults *f, struct sim_cluster *c);
/* Perhaps harms or heals a proxy, and lets some time pass. */
void faults_step(struct faults *f);

/* NULL if the one that it picks is down or paused. */
struct sim_proxy *faults_pick_proxy(struct sim_cluster *c);
