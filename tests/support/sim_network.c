#include "support/sim_network.h"

#include <criterion/criterion.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/spool.h"

enum {
    DELAY_MS_MAX = 3,
    STALL_MS_MAX = 1500,
    RETRANSMIT_MS = 200,
};

/* One end of a link. What is sent waits in the other end's inbox. */
struct end {
    struct peer_link link;
    struct list list;
    struct sim_host *host;
    struct end *other; /* NULL once it has gone */
    struct spool inbox;
    struct timer timer;
    bool accepted, closed;
};

static struct end *end_of(const struct peer_link *link)
{
    return CONTAINER_OF(link, struct end, link);
}

static bool faulty(struct sim_network *n)
{
    return random_below(&n->random, 4000) < *n->fault_permille;
}

static void wake(struct end *e)
{
    struct sim_network *n = e->host->network;
    if (!timer_running(&e->timer))
        timer_start(&e->timer, random_below(&n->random, faulty(n) ? STALL_MS_MAX : DELAY_MS_MAX));
}

/* What it had sent may still arrive, and late. */
static void close_link(struct peer_link *link)
{
    struct end *e = end_of(link);
    e->closed = true;
    wake(e);
    if (e->other) {
        e->other->other = NULL;
        wake(e->other);
    }
    e->other = NULL;
}

static void free_end(struct end *e)
{
    timer_stop(&e->timer);
    list_remove(&e->list);
    spool_fini(&e->inbox);
    free(e);
}

static void serve_end(struct timer *timer)
{
    struct end *e = CONTAINER_OF(timer, struct end, timer);
    struct sim_host *h = e->host;
    if (e->closed) {
        free_end(e);
    } else if (h->cut_off || (e->other && e->other->host->cut_off)) {
        timer_start(timer, RETRANSMIT_MS);
    } else if (faulty(h->network) || !h->peers.accepted || (!e->other && spool_empty(&e->inbox))) {
        close_link(&e->link);
        if (e->accepted)
            e->link.lost(&e->link, &(struct error){ST_IO, "simulated fault"});
    } else {
        if (!e->accepted) {
            e->accepted = true;
            h->peers.accepted(h->peers.context, &e->link);
        }
        while (!e->closed && !spool_empty(&e->inbox) && random_below(&h->network->random, 8))
            e->link.received(&e->link, spool_take(&e->inbox));
        if (!e->other || !spool_empty(&e->inbox))
            wake(e);
    }
}

static struct end *new_end(struct sim_host *h)
{
    struct end *e = xcalloc(1, sizeof *e);
    e->host = h;
    timer_init(&e->timer, h->scheduler, serve_end);
    list_append(&h->network->ends, &e->list);
    return e;
}

static struct peer_link *connect_link(struct peer_network *peers, const char *address)
{
    struct sim_host *h = CONTAINER_OF(peers, struct sim_host, peers);
    struct end *near = new_end(h);
    near->accepted = true;
    near->other = new_end(h->network->hosts[address[0] - '0']);
    near->other->other = near;
    wake(near->other);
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
    wake(far);
}

static size_t unsent_bytes(const struct peer_link *link)
{
    const struct end *far = end_of(link)->other;
    return far ? far->inbox.bytes.len - far->inbox.taken : 0;
}

static void join(struct peer_network *peers, int64_t keyspace_id, struct slice secret)
{
    (void)peers;
    cr_assert(keyspace_id > 0 && secret.len >= 32);
}

void sim_host_leave(struct sim_host *h)
{
    h->peers = (struct peer_network){h->address,   join,       connect_link, send_message,
                                     unsent_bytes, close_link, NULL,         NULL};
}

void sim_host_init(struct sim_host *h, struct sim_network *n, size_t number,
                   struct scheduler *scheduler)
{
    *h = (struct sim_host){.network = n, .scheduler = scheduler, .address = {(char)('0' + number)}};
    n->hosts[number] = h;
    sim_host_leave(h);
}

void sim_network_init(struct sim_network *n, const uint64_t *fault_permille, uint64_t seed)
{
    *n = (struct sim_network){.random = seed, .fault_permille = fault_permille};
    list_init(&n->ends);
}

void sim_network_fini(struct sim_network *n)
{
    list_for_each (link, &n->ends)
        free_end(CONTAINER_OF(link, struct end, list));
}
