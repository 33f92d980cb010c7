/* A shared prefix under seeded faults, with a native client beside the proxies. */
#include <criterion/criterion.h>

#include "base/random.h"
#include "base/text.h"
#include "support/sim_cluster.h"

#define COUNTER SLICE("s/counter")

struct client {
    struct proposal proposal;
    struct buf command;
    bool busy;
    int64_t lease; /* one that it has asked for, and not yet used */
};

static struct sim_cluster cluster;
static struct arena memory;
static uint64_t added, perhaps_added;

static uint64_t number_in(struct slice text)
{
    uint64_t number = 0;
    cr_assert(!text.len || text_to_u64(text, &number));
    return number;
}

static void add_done(struct proposal *p, enum status status, struct slice result)
{
    enum {
        SUCCEEDED_AT = 9
    }; /* after the error and the revision, and left out when false */
    added += status == ST_OK && result.len > SUCCEEDED_AT;
    perhaps_added += status == ST_UNKNOWN;
    cr_assert(status != ST_OK || result.data[0] == ETCD_OK);
    CONTAINER_OF(p, struct client, proposal)->busy = false;
}

static void send_through(struct sim_proxy *p, struct client *c, enum etcd_command_kind kind,
                         const ProtobufCMessage *request,
                         void (*done)(struct proposal *, enum status, struct slice))
{
    c->command.len = 0;
    jute_write_byte(&c->command, (uint8_t)kind);
    etcd_caller_encode(&c->command, &(struct etcd_caller){0});
    protobuf_encode(&c->command, request);
    c->proposal = (struct proposal){.command = buf_slice(&c->command), .done = done};
    c->busy = true;
    keyspace_propose(p->keyspace, &c->proposal);
}

/* Adds one to the counter by a Txn, from what its proxy has applied. */
static void add_through(struct sim_proxy *p, struct client *a)
{
    const struct kv_version *v = kv_get(p->kv, COUNTER, p->kv->revision);
    Etcdserverpb__Compare compare = ETCDSERVERPB__COMPARE__INIT;
    compare.target = ETCDSERVERPB__COMPARE__COMPARE_TARGET__MOD;
    compare.target_union_case = ETCDSERVERPB__COMPARE__TARGET_UNION_MOD_REVISION;
    compare.mod_revision = v ? v->mod_revision : 0;
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    compare.key = put.key = protobuf_bytes(COUNTER);
    put.value =
        protobuf_bytes(arena_printf(&memory, "%d", (int)(v ? number_in(kv_value_of(v)) : 0) + 1));
    Etcdserverpb__RequestOp op = ETCDSERVERPB__REQUEST_OP__INIT;
    op.request_case = ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_PUT;
    op.request_put = &put;
    Etcdserverpb__TxnRequest txn = ETCDSERVERPB__TXN_REQUEST__INIT;
    txn.compare = (Etcdserverpb__Compare *[]){&compare};
    txn.success = (Etcdserverpb__RequestOp *[]){&op};
    txn.n_compare = txn.n_success = 1;
    send_through(p, a, ETCD_COMMAND_TXN, &txn.base, add_done);
}

static uint64_t stored_count(int64_t *version)
{
    struct store_record record;
    bool found = sim_store_get(&cluster.store, COUNTER, &memory, &record);
    *version = found ? record.version.id : STORE_VERSION_ABSENT;
    return found ? number_in(record.value) : 0;
}

static void add_natively(void)
{
    int64_t version;
    struct slice next = arena_printf(&memory, "%d", (int)stored_count(&version) + 1);
    cr_assert_eq(sim_store_set(&cluster.store, COUNTER, &next, &version), ST_OK);
    added++;
}

struct read {
    struct barrier barrier;
    struct sim_proxy *proxy;
    uint64_t stored_before;
};

static void read_done(struct barrier *b, enum status status)
{
    const struct read *r = CONTAINER_OF(b, struct read, barrier);
    const struct kv_version *v =
        status == ST_OK ? kv_get(r->proxy->kv, COUNTER, r->proxy->kv->revision) : NULL;
    cr_assert(status != ST_OK || (v ? number_in(kv_value_of(v)) : 0) >= r->stored_before,
              "a stale read");
}

static void read_through(struct sim_proxy *p)
{
    int64_t version;
    struct read *r = arena_alloc(&memory, sizeof *r);
    *r = (struct read){{.consult_records = true, .done = read_done}, p, stored_count(&version)};
    keyspace_barrier(p->keyspace, &r->barrier);
}

static void shared(struct proposal *p, enum status status, struct slice refusal)
{
    (void)p;
    cr_assert(status == ST_OK && !refusal.len);
}

static void begin_sharing(uint64_t seed)
{
    struct proposal sharing = {.done = shared};
    sim_cluster_init(&cluster, seed);
    sim_settle(&cluster);
    keyspace_share(cluster.proxies[0].keyspace,
                   &(struct shared_prefix){.prefix = SLICE("s/"), .state = SHARING_SHARED}, &memory,
                   &sharing);
    sim_settle(&cluster);
    cluster.store.fault_permille = seed % 3 * 5;
}

/* `roll` is below 1000. */
static void disturb(struct sim_proxy *p, uint64_t roll)
{
    if (roll < 2)
        sim_cut_off(p, true);
    if (roll == 1 || roll == 2)
        sim_stop(p);
    if (roll > 990) {
        sim_cut_off(p, false);
        sim_start(p);
    }
}

static void run(uint64_t seed)
{
    struct client adders[SIM_PROXIES] = {0};
    added = perhaps_added = 0;
    begin_sharing(seed);
    uint64_t native = 0;
    for (int step = 0; step < 4000; step++) {
        size_t i = random_below(&cluster.random, SIM_PROXIES);
        struct sim_proxy *p = &cluster.proxies[i];
        uint64_t roll = random_below(&cluster.random, 1000);
        disturb(p, roll);
        native += roll % 20 == 5;
        if (roll % 20 == 5)
            add_natively();
        else if (roll % 20 == 6 && sim_serving(p))
            read_through(p);
        else if (!adders[i].busy && sim_serving(p))
            add_through(p, &adders[i]);
        sim_clock_advance(&cluster.clock, 10);
    }
    sim_settle(&cluster);
    int64_t version;
    uint64_t count = stored_count(&version);
    cr_assert(count >= added && count <= added + perhaps_added,
              "seed %d: %d, with %d added and %d unknown", (int)seed, (int)count, (int)added,
              (int)perhaps_added);
    cr_assert_gt(added, native + 10, "seed %d: too little got through to show anything", (int)seed);
    for (size_t i = 0; i < SIM_PROXIES; i++) {
        const struct etcd_kv *kv = cluster.proxies[i].kv;
        cr_assert_eq(number_in(kv_value_of(kv_get(kv, COUNTER, kv->revision))), count, "seed %d",
                     (int)seed);
        cr_assert(!adders[i].busy);
        buf_fini(&adders[i].command);
    }
    sim_cluster_fini(&cluster);
    arena_fini(&memory);
}

Test(sharing, a_counter_loses_and_repeats_no_addition, .init = sim_quieten)
{
    for (uint64_t seed = 1; seed <= sim_seed_count(); seed++)
        run(seed);
}

static void ignore_outcome(struct proposal *p, enum status status, struct slice result)
{
    (void)status;
    (void)result;
    CONTAINER_OF(p, struct client, proposal)->busy = false;
}

static struct slice lock_of(int64_t lease)
{
    return arena_printf(&memory, "s/lock-%d", (int)lease);
}

/* Asks for a lease, or puts a key under the one that it has asked for. */
static void lock_through(struct sim_proxy *p, struct client *c, int64_t *last_lease)
{
    Etcdserverpb__LeaseGrantRequest grant = ETCDSERVERPB__LEASE_GRANT_REQUEST__INIT;
    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    if (c->lease) {
        put.key = protobuf_bytes(lock_of(c->lease));
        put.lease = c->lease;
        c->lease = 0;
        send_through(p, c, ETCD_COMMAND_PUT, &put.base, ignore_outcome);
    } else {
        grant.id = c->lease = ++*last_lease;
        grant.ttl = 3600;
        send_through(p, c, ETCD_COMMAND_GRANT, &grant.base, ignore_outcome);
    }
}

Test(sharing, a_key_never_parts_from_its_lease, .init = sim_quieten)
{
    for (uint64_t seed = 1; seed <= sim_seed_count(); seed++) {
        struct client clients[SIM_PROXIES] = {0};
        int64_t last_lease = 0;
        begin_sharing(seed);
        for (int step = 0; step < 2000; step++) {
            size_t i = random_below(&cluster.random, SIM_PROXIES);
            disturb(&cluster.proxies[i], random_below(&cluster.random, 1000));
            if (!clients[i].busy && sim_serving(&cluster.proxies[i]))
                lock_through(&cluster.proxies[i], &clients[i], &last_lease);
            sim_clock_advance(&cluster.clock, 10);
        }
        sim_settle(&cluster);
        const struct etcd_kv *kv = cluster.proxies[0].kv;
        size_t found = 0;
        for (int64_t lease = 1; lease <= last_lease; lease++) {
            const struct kv_version *v = kv_get(kv, lock_of(lease), kv->revision);
            cr_assert(!v || v->lease == lease, "seed %d, lease %d", (int)seed, (int)lease);
            found += v != NULL;
        }
        cr_assert_gt(found, 0, "seed %d: nothing got through", (int)seed);
        for (size_t i = 0; i < SIM_PROXIES; i++)
            buf_fini(&clients[i].command);
        sim_cluster_fini(&cluster);
        arena_fini(&memory);
    }
}
