#include "simulation/ledger.h"

#include "base/memory.h"
#include "support/sim_seeds.h"

static bool same_value(struct slice a, struct slice b)
{
    return a.data && b.data ? slice_equal(a, b) : a.data == b.data;
}

static bool same_event(const struct event *a, const struct event *b)
{
    return a->revision == b->revision && slice_equal(a->key, b->key) &&
           same_value(a->value, b->value);
}

static size_t first_from(const struct ledger *l, int64_t revision)
{
    size_t at = l->count;
    while (at && l->events[at - 1].revision >= revision)
        at--;
    return at;
}

static void enter(struct ledger *l, const struct event *e)
{
    sim_expect(e->revision >= ledger_revision(l), "two orders: %.*s changes at revision %" PRId64,
               SLICE_ARG(e->key), e->revision);
    l->events = array_reserve(l->events, &l->capacity, l->count + 1, sizeof *e);
    l->events[l->count++] =
        (struct event){e->revision, arena_dup(&l->memory, e->key),
                       e->value.data ? arena_dup(&l->memory, e->value) : e->value};
    l->entered(l, &l->events[l->count - 1]);
}

static void heard(struct listener *listener, const struct event *e)
{
    struct ledger_watcher *w = CONTAINER_OF(listener, struct ledger_watcher, listener);
    struct ledger *l = w->ledger;
    if (!w->serving) /* it may have loaded a checkpoint */
        for (w->next = first_from(l, e->revision);
             w->next < l->count && !same_event(&l->events[w->next], e);)
            w->next++;
    if (w->next == l->count)
        enter(l, e);
    const struct event *due = &l->events[w->next++];
    sim_expect(
        same_event(due, e),
        "proxy %zu's watchers hear of %.*s at revision %" PRId64 ", and not of %.*s at %" PRId64,
        w->proxy->number, SLICE_ARG(e->key), e->revision, SLICE_ARG(due->key), due->revision);
}

static void serving_changed(struct keyspace_observer *observer, bool serving)
{
    struct ledger_watcher *w = CONTAINER_OF(observer, struct ledger_watcher, observer);
    w->serving = serving;
    w->next = first_from(w->ledger, w->ledger->dialect->revision(w->proxy->model) + 1);
}

void ledger_watch(struct ledger *l, struct sim_proxy *p)
{
    struct ledger_watcher *w = &l->watchers[p->number];
    *w = (struct ledger_watcher){{heard}, {.serving_changed = serving_changed}, l, p, false, 0};
    l->dialect->listen(p->model, &w->listener);
    keyspace_observe(p->keyspace, &w->observer);
}

static struct slice key_of(const void *event)
{
    return ((const struct event *)event)->key;
}

static void check_key(const struct ledger *l, struct sim_cluster *c, const struct event *last,
                      struct arena *memory)
{
    for (size_t i = 0; i < SIM_PROXIES; i++)
        sim_expect(same_value(l->dialect->look(c->proxies[i].model, last->key).value, last->value),
                   "proxy %zu has lost the change of %.*s at revision %" PRId64, i,
                   SLICE_ARG(last->key), last->revision);
    struct store_record record;
    bool found = sim_store_get(&c->store, last->key, memory, &record);
    sim_expect(same_value(found ? record.value : (struct slice){0}, last->value),
               "the record of %.*s has not converged", SLICE_ARG(last->key));
}

void ledger_check(const struct ledger *l, struct sim_cluster *c)
{
    struct arena memory = {0};
    struct map checked;
    map_init(&checked, key_of, 0);
    for (size_t i = l->count; i--;) {
        if (map_get(&checked, l->events[i].key))
            continue;
        map_add(&checked, &l->events[i]);
        check_key(l, c, &l->events[i], &memory);
    }
    map_fini(&checked);
    arena_fini(&memory);
}

uint64_t ledger_hash(const struct ledger *l)
{
    uint64_t hash = 0;
    for (const struct event *e = l->events; e != l->events + l->count; e++)
        hash = map_hash(map_hash(hash + (uint64_t)e->revision, e->key), e->value);
    return hash;
}

void ledger_fini(struct ledger *l)
{
    free(l->events);
    arena_fini(&l->memory);
}
