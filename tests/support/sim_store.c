#include "support/sim_store.h"

#include "base/memory.h"
#include "base/random.h"

enum {
    DELAY_MS_MAX = 4,
    LATE_MS_MAX = 3000,
    TICK_MS = 3
};

struct handle {
    struct store store;
    struct sim_store *sim;
    bool cut_off;
    struct list lanes[SIM_SHARDS]; /* jobs, in order */
    struct timer timer;
    int64_t fresh_below[SIM_SHARDS]; /* version ids that its reads must see */
    void (*closed)(void *);
    void *context;
};

struct job {
    struct list link;
    struct store_request *request;
    bool ran;
};

struct late_write {
    struct list link;
    uint64_t due_ms;
    struct store_write write;
};

struct subscriber {
    struct list link;
    struct handle *handle;
    struct store_subscription *subscription; /* NULL once unsubscribed */
    bool positioned;
    int64_t offset;
};

static uint64_t now_ms(const struct sim_store *s)
{
    return scheduler_now_ms(s->scheduler);
}

static bool faulty(struct sim_store *s)
{
    return random_below(&s->random, 1000) < s->fault_permille;
}

static void apply_write(struct sim_store *s, struct store_write *write)
{
    struct shard *shard = &s->shards[write->request.shard];
    shard_write(shard, write, (int64_t)now_ms(s));
    if (shard_commit(shard) != ST_OK)
        abort();
}

static void *copy_of(struct arena *memory, const void *items, size_t bytes)
{
    return (void *)arena_dup(memory, slice_of(items, bytes)).data;
}

static void land_later(struct sim_store *s, const struct store_write *original)
{
    struct late_write *late = xcalloc(1, sizeof *late);
    struct store_write *w = &late->write;
    *w = *original;
    w->request = (struct store_request){.shard = original->request.shard};
    struct arena *memory = &w->request.memory;
    w->puts = copy_of(memory, w->puts, w->put_count * sizeof *w->puts);
    for (struct store_put *p = w->puts; p != w->puts + w->put_count; p++) {
        p->key = arena_dup(memory, p->key);
        p->value = arena_dup(memory, p->value);
        p->identity = arena_dup(memory, p->identity);
        p->deltas = copy_of(memory, p->deltas, p->delta_count * sizeof *p->deltas);
    }
    w->deletes = copy_of(memory, w->deletes, w->delete_count * sizeof *w->deletes);
    for (size_t i = 0; i < w->delete_count; i++)
        w->deletes[i].key = arena_dup(memory, w->deletes[i].key);
    struct store_range *ranges = copy_of(memory, w->ranges, w->range_count * sizeof *ranges);
    for (size_t i = 0; i < w->range_count; i++)
        ranges[i] = (struct store_range){arena_dup(memory, ranges[i].start),
                                         arena_dup(memory, ranges[i].end)};
    w->ranges = ranges;
    late->due_ms = now_ms(s) + random_below(&s->random, LATE_MS_MAX);
    list_append(&s->late_writes, &late->link);
}

static void drop_late(struct late_write *late)
{
    list_remove(&late->link);
    arena_fini(&late->write.request.memory);
    free(late);
}

/* A deposed leader of the journal's shard lacks its newest entries. */
static void run_scan(struct handle *h, struct store_scan *scan)
{
    struct shard *shard = &h->sim->shards[scan->request.shard];
    bool stale = faulty(h->sim) && memmem(scan->start.data ? scan->start.data : (const uint8_t *)"",
                                          scan->start.len, "/journal/", 9);
    struct shard_cursor cursor = {0};
    struct store_record *records =
        arena_alloc(&scan->request.memory, STORE_CHUNK_RECORDS * sizeof *records);
    for (size_t count;
         (count = shard_scan(shard, scan, &cursor, records, &scan->request.memory));) {
        while (stale && count &&
               records[count - 1].version.id >= h->fresh_below[scan->request.shard])
            count--;
        if (!scan->records(scan, records, count))
            break;
    }
    shard_end_scan(shard, &cursor);
}

static void run(struct handle *h, struct store_request *request)
{
    struct sim_store *s = h->sim;
    struct shard *shard = &s->shards[request->shard];
    bool fails = h->cut_off || h->closed || faulty(s);
    uint64_t fate =
        fails ? random_below(&s->random, h->cut_off ? 2 : 3) : 2; /* lost, late, or done */
    if (fails)
        error_set(&request->error, ST_UNAVAILABLE, "simulated fault");
    if (request->kind == STORE_KIND_WRITE && fate == 1)
        land_later(s, (struct store_write *)request);
    if (fate != 2)
        return;
    if (request->kind == STORE_KIND_WRITE)
        apply_write(s, (struct store_write *)request);
    else if (request->kind == STORE_KIND_READ)
        shard_read(shard, (struct store_read *)request);
    else if (request->kind == STORE_KIND_SCAN)
        run_scan(h, (struct store_scan *)request);
    else
        shard_session(shard, (struct store_session *)request, now_ms(s));
    shard_commit(shard);
    if (request->kind == STORE_KIND_WRITE && !fails)
        h->fresh_below[request->shard] = shard->meta.next_version_id;
}

static void schedule(struct handle *h)
{
    if (!timer_running(&h->timer))
        timer_start(&h->timer, random_below(&h->sim->random, DELAY_MS_MAX));
}

static void end_subscriber(struct subscriber *subscriber)
{
    struct store_subscription *subscription = subscriber->subscription;
    subscriber->subscription = NULL;
    subscription->state = NULL;
    subscription->ended(subscription, &(struct error){ST_UNAVAILABLE, "simulated fault"});
}

/* A request runs on one turn and is answered on a later one, so that others come in between. */
static void turn(struct timer *timer)
{
    struct handle *h = CONTAINER_OF(timer, struct handle, timer);
    for (size_t shard = 0; shard < SIM_SHARDS; shard++) {
        if (list_empty(&h->lanes[shard]))
            continue;
        struct job *job = CONTAINER_OF(h->lanes[shard].next, struct job, link);
        if (job->ran) {
            list_remove(&job->link);
            store_complete(job->request);
        } else {
            job->ran = true;
            run(h, job->request);
        }
    }
    for (size_t shard = 0; shard < SIM_SHARDS; shard++)
        if (!list_empty(&h->lanes[shard]))
            schedule(h);
    if (h->closed && !timer_running(timer)) {
        h->closed(h->context);
        free(h);
    }
}

static struct handle *handle_of(struct store *store)
{
    return CONTAINER_OF(store, struct handle, store);
}

static void submit(struct store *store, struct store_request *request)
{
    struct handle *h = handle_of(store);
    struct job *job = arena_alloc(&request->memory, sizeof *job);
    *job = (struct job){.request = request, .ran = request->error.status != ST_OK};
    list_append(&h->lanes[request->shard % SIM_SHARDS], &job->link);
    schedule(h);
}

static void subscribe(struct store *store, struct store_subscription *subscription)
{
    struct subscriber *subscriber = subscription->state = xmalloc(sizeof *subscriber);
    *subscriber = (struct subscriber){.handle = handle_of(store),
                                      .subscription = subscription,
                                      .positioned = subscription->resume,
                                      .offset = subscription->after_offset};
    list_append(&subscriber->handle->sim->subscribers, &subscriber->link);
}

static void unsubscribe(struct store *store, struct store_subscription *subscription)
{
    (void)store;
    ((struct subscriber *)subscription->state)->subscription = NULL;
    subscription->state = NULL;
}

static void close_handle(struct store *store, void (*closed)(void *), void *context)
{
    struct handle *h = handle_of(store);
    h->closed = closed;
    h->context = context;
    schedule(h);
}

static void notify(struct sim_store *s, struct subscriber *subscriber)
{
    static struct shard_batch batches[STORE_CHUNK_RECORDS];
    struct store_subscription *subscription = subscriber->subscription;
    struct shard *shard = &s->shards[subscription->shard];
    struct arena memory = {0};
    batches[0] = (struct shard_batch){.offset = shard->meta.offset};
    size_t count = subscriber->positioned
                       ? shard_notifications(shard, subscriber->offset, batches, &memory)
                       : 1;
    subscriber->positioned = true;
    for (size_t i = 0; i < count && subscriber->subscription; i++) {
        subscriber->offset = batches[i].offset;
        subscription->notified(subscription, batches[i].offset, batches[i].events,
                               batches[i].count);
    }
    arena_fini(&memory);
}

static void tick(struct timer *timer)
{
    struct sim_store *s = CONTAINER_OF(timer, struct sim_store, tick);
    timer_start(timer, TICK_MS);
    list_for_each (link, &s->late_writes) {
        struct late_write *late = CONTAINER_OF(link, struct late_write, link);
        if (late->due_ms <= now_ms(s)) {
            apply_write(s, &late->write);
            drop_late(late);
        }
    }
    for (struct shard *shard = s->shards; shard != s->shards + SIM_SHARDS; shard++) {
        const struct heap_node *next = heap_least(&shard->session_deadlines);
        if (next && next->key <= now_ms(s)) {
            shard_expire_session(shard);
            shard_commit(shard);
        }
    }
    list_for_each (link, &s->subscribers) {
        struct subscriber *subscriber = CONTAINER_OF(link, struct subscriber, link);
        if (!subscriber->subscription) {
            list_remove(link);
            free(subscriber);
        } else if (subscriber->handle->cut_off ||
                   (faulty(s) && random_below(&s->random, 20) == 0)) {
            end_subscriber(subscriber);
        } else if (random_below(&s->random, 2)) {
            notify(s, subscriber);
        }
    }
}

struct store *sim_store_connect(struct sim_store *s)
{
    static const struct store_ops ops = {store_even_route, submit, subscribe, unsubscribe,
                                         close_handle};
    struct handle *h = xcalloc(1, sizeof *h);
    h->store = (struct store){.ops = &ops, .shard_count = SIM_SHARDS};
    h->sim = s;
    for (size_t i = 0; i < SIM_SHARDS; i++)
        list_init(&h->lanes[i]);
    timer_init(&h->timer, s->scheduler, turn);
    return &h->store;
}

void sim_store_cut_off(struct store *handle, bool cut_off)
{
    handle_of(handle)->cut_off = cut_off;
}

static uint32_t shard_of(struct slice key)
{
    static const struct store_ops ops = {.route = store_even_route};
    return store_route(&(struct store){.ops = &ops, .shard_count = SIM_SHARDS}, key);
}

bool sim_store_get(struct sim_store *s, struct slice key, struct arena *memory,
                   struct store_record *record)
{
    struct store_get get = {.key = key};
    struct store_read read = {.request.memory = *memory, .gets = &get, .get_count = 1};
    shard_read(&s->shards[shard_of(key)], &read);
    *memory = read.request.memory;
    *record = get.record;
    return get.status == ST_OK;
}

bool sim_store_find(struct sim_store *s, struct slice prefix, struct arena *memory,
                    struct store_record *record)
{
    struct store_record *records = arena_alloc(memory, STORE_CHUNK_RECORDS * sizeof *records);
    struct store_scan scan = {0};
    bool found = false;
    for (struct shard *shard = s->shards; shard != s->shards + SIM_SHARDS; shard++) {
        struct shard_cursor cursor = {0};
        for (size_t count; !found && (count = shard_scan(shard, &scan, &cursor, records, memory));)
            for (size_t i = 0; !found && i < count; i++) {
                *record = records[i];
                found = slice_starts_with(record->key, prefix);
            }
        shard_end_scan(shard, &cursor);
    }
    return found;
}

enum status sim_store_set(struct sim_store *s, struct slice key, const struct slice *value,
                          const int64_t *expected)
{
    struct store_put put = {.key = key,
                            .value = value ? *value : key,
                            .conditional = expected != NULL,
                            .expected_version = expected ? *expected : 0};
    struct store_delete delete = {key, put.conditional, put.expected_version, ST_OK};
    struct store_write write = {.request.shard = shard_of(key),
                                .puts = &put,
                                .put_count = value != NULL,
                                .deletes = &delete,
                                .delete_count = value == NULL};
    apply_write(s, &write);
    return value ? put.status : delete.status;
}

void sim_store_init(struct sim_store *s, struct scheduler *scheduler, uint64_t seed)
{
    *s = (struct sim_store){.scheduler = scheduler, .scratch = scratch_make(), .random = seed};
    list_init(&s->late_writes);
    list_init(&s->subscribers);
    for (size_t i = 0; i < SIM_SHARDS; i++) {
        struct buf path = {0};
        buf_printf(&path, "%s/%zu", s->scratch.path, i);
        shard_init(&s->shards[i], (char *)path.data, STORE_SORTING_HIERARCHICAL);
        leveldb_writeoptions_set_sync(s->shards[i].syncing, 0); /* the machine does not fail here */
        if (shard_open(&s->shards[i], true, 0) != ST_OK)
            abort();
    }
    timer_init(&s->tick, scheduler, tick);
    timer_start(&s->tick, TICK_MS);
}

void sim_store_fini(struct sim_store *s)
{
    timer_stop(&s->tick);
    list_for_each (link, &s->late_writes)
        drop_late(CONTAINER_OF(link, struct late_write, link));
    list_for_each (link, &s->subscribers)
        free(CONTAINER_OF(link, struct subscriber, link));
    for (size_t i = 0; i < SIM_SHARDS; i++)
        shard_fini(&s->shards[i]);
    scratch_remove(&s->scratch);
}
