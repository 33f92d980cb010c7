#include "simulation/faults.h"

#include "base/random.h"

enum fault {
    CUT_FROM_STORE,
    CUT_FROM_PEERS,
    CUT_OFF,
    CRASH,
    STOP,
    RETIRE,
    PAUSE,
    FAULT_KINDS
};

void faults_begin(struct faults *f, struct sim_cluster *c)
{
    static const uint64_t permille[] = {0, 3, 15, 50};
    *f = (struct faults){.cluster = c};
    f->kinds = random_next(&c->random);
    f->one_in = 20 + random_below(&c->random, 100);
    c->store.fault_permille = permille[random_below(&c->random, ARRAY_LEN(permille))];
}

/* Shorter than a takeover, longer than a session, and longer than a proxy's patience. */
static uint64_t some_duration_ms(struct sim_cluster *c)
{
    static const uint64_t longest_ms[] = {50, 1000, 5000, 10000};
    return random_below(&c->random, longest_ms[random_below(&c->random, ARRAY_LEN(longest_ms))]);
}

static void harm(struct faults *f, struct sim_proxy *p, enum fault fault)
{
    uint64_t until_ms = f->cluster->clock.now_ms + some_duration_ms(f->cluster);
    f->heal_at_ms[p->number] = until_ms;
    if (fault <= CRASH)
        sim_sever(p, fault != CUT_FROM_PEERS, fault != CUT_FROM_STORE);
    if (fault == CRASH || fault == STOP)
        sim_stop(p);
    if (fault == RETIRE)
        keyspace_retire(p->keyspace);
    if (fault == PAUSE)
        p->thread->paused_until_ms = until_ms;
}

struct sim_proxy *faults_pick_proxy(struct sim_cluster *c)
{
    struct sim_proxy *p = &c->proxies[random_below(&c->random, SIM_PROXIES)];
    return sim_running(p) ? p : NULL;
}

void faults_step(struct faults *f)
{
    struct sim_cluster *c = f->cluster;
    if (random_below(&c->random, f->one_in) == 0) {
        struct sim_proxy *p = random_below(&c->random, 2) ? sim_sequencer(c) : faults_pick_proxy(c);
        enum fault fault = (enum fault)random_below(&c->random, FAULT_KINDS);
        if (p && f->kinds >> fault & 1)
            harm(f, p, fault);
    }
    for (struct sim_proxy *p = c->proxies; p != c->proxies + SIM_PROXIES; p++) {
        if (c->clock.now_ms >= f->heal_at_ms[p->number]) {
            sim_cut_off(p, false);
            sim_start(p);
        }
    }
    sim_clock_advance(&c->clock, random_below(&c->random, random_below(&c->random, 3) ? 3 : 250));
}
