/* Three proxies of one keyspace under faults. Odd seeds run ZooKeeper's model, and even ones
 * etcd's. */
#include "simulation/clients.h"
#include "simulation/faults.h"
#include "support/sim_seeds.h"

enum {
    STEPS = 600,
    USUAL_SEEDS = 400
};

struct totals {
    uint64_t seeds, acknowledged, locks_taken;
    uint64_t fingerprint; /* of the last run */
};

static struct sim_cluster cluster;
static struct clients clients;

static void started(struct sim_proxy *p)
{
    ledger_watch(&clients.ledger, p);
}

static void begin(uint64_t seed)
{
    const struct dialect *dialect = seed % 2 ? &zk_dialect : &etcd_dialect;
    sim_cluster_init(&cluster, seed);
    cluster.program =
        (struct sim_program){dialect->model_new, dialect->model_free, .started = started};
    cluster.config.checkpoint_bytes = 1000 << random_below(&cluster.random, 6);
    clients_init(&clients, &cluster, dialect);
    sim_start_all(&cluster);
    clients_prepare(&clients, random_below(&cluster.random, 3) == 0);
}

static void run(uint64_t seed, struct totals *totals)
{
    struct faults faults;
    begin(seed);
    faults_begin(&faults, &cluster);
    for (int step = 0; step < STEPS; step++) {
        struct sim_proxy *p = faults_pick_proxy(&cluster);
        if (p && sim_serving(p))
            clients_act(&clients, p);
        if (random_below(&cluster.random, 15) == 0)
            clients_act_natively(&clients);
        faults_step(&faults);
    }
    sim_settle(&cluster);
    clients_check(&clients);

    /* What is left is then what the store holds. */
    sim_stop_all(&cluster);
    sim_start_all(&cluster);
    ledger_check(&clients.ledger, &cluster);

    totals->seeds++;
    totals->acknowledged += clients.acknowledged;
    totals->locks_taken += clients.locks_taken;
    totals->fingerprint = ledger_hash(&clients.ledger) ^ cluster.store.random;
    sim_cluster_fini(&cluster);
    clients_fini(&clients);
}

TestSuite(keyspace, .init = sim_quieten);

Test(keyspace, no_fault_breaks_a_guarantee)
{
    struct totals totals = {0};
    sim_for_each_seed (seed, USUAL_SEEDS)
        run(seed, &totals);
    if (totals.seeds >= USUAL_SEEDS)
        cr_assert(totals.acknowledged > 50 * totals.seeds && totals.locks_taken > 2 * totals.seeds,
                  "too little has got through to show anything");
}

/* Too rare for the usual seeds to reach. */
Test(keyspace, a_native_change_is_noticed_by_an_audit_that_begins_during_a_round)
{
    struct totals totals = {0};
    run(sim_seed = 7698, &totals);
    run(sim_seed = 8682, &totals);
}

Test(keyspace, a_changed_shard_map_ends_the_epoch)
{
    begin(sim_seed = 1);
    struct sim_proxy *p = sim_sequencer(&cluster);
    uint64_t epoch = keyspace_epoch(p->keyspace);
    p->store->map_generation++;
    sim_settle(&cluster);
    sim_expect(keyspace_epoch(p->keyspace) > epoch, "an epoch outlasts its shard map");
    sim_cluster_fini(&cluster);
    clients_fini(&clients);
}

Test(keyspace, a_seed_replays_exactly)
{
    uint64_t previous = 0;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct totals first = {0};
        struct totals second = {0};
        run(seed, &first);
        run(seed, &second);
        cr_assert(first.fingerprint == second.fingerprint && first.fingerprint != previous);
        previous = first.fingerprint;
    }
}
