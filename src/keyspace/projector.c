/* The projector's backlog and pace. A record costs the store far more than a journalled write does,
 * so while clients are writing it mostly rests, and their overwrites coalesce. */
#include "keyspace/projector.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"

enum {
    GATHER_MS = 20,
    SORTED_AT_ONCE = 32768, /* about 10 ms of the event loop */
    REST_PER_WORK = 7,
    REST_MS_MAX = 100,
    REPAIRS_LOGGED = 20, /* and then each thousandth */
};

static struct table *table_of(const struct projector *p)
{
    return &p->ks->model->table;
}

static int compare_records(const void *a, const void *b)
{
    return slice_compare(record_key(*(struct record *const *)a),
                         record_key(*(struct record *const *)b));
}

bool projector_has_rights(const struct keyspace *ks)
{
    const struct sequencer *s = &ks->sequencer;
    return ks->store->exclusive || (keyspace_now_ms(ks) < s->record_rights_until_ms &&
                                    (keyspace_is_offline(ks) || ks->claim_seen_ms >= s->began_ms));
}

static void work(struct timer *timer)
{
    struct projector *p = CONTAINER_OF(timer, struct projector, timer);
    struct record_list *dirty = &table_of(p)->dirty;
    /* With no client waiting, all keys can be gathered and sorted, which the store takes faster. */
    bool in_bulk = keyspace_is_offline(p->ks);
    if (in_bulk && p->audit) {
        timer_start(timer, 1);
        return;
    }
    if (p->taken == p->sweep.count) {
        free(p->sweep.items);
        p->sweep = *dirty;
        *dirty = (struct record_list){0};
        p->taken = p->sorted = 0;
        p->sweep_since_ms = p->dirty_since_ms ? p->dirty_since_ms : keyspace_now_ms(p->ks);
        p->dirty_since_ms = 0;
    }
    if (p->taken == p->sweep.count)
        return;
    if (!projector_has_rights(p->ks)) {
        timer_start(timer, GATHER_MS);
        return;
    }
    if (p->taken == p->sorted) {
        p->sorted = in_bulk ? p->sweep.count : MIN(p->sweep.count, p->taken + SORTED_AT_ONCE);
        qsort(p->sweep.items + p->taken, p->sorted - p->taken, sizeof(struct record *),
              compare_records);
    }
    round_start(p);
}

static void on_dirty(struct task *task)
{
    struct projector *p = CONTAINER_OF(task, struct projector, on_dirty);
    if (!p->dirty_since_ms && table_of(p)->dirty.count)
        p->dirty_since_ms = keyspace_now_ms(p->ks);
    if (!p->round && !timer_running(&p->timer))
        timer_start(&p->timer, p->hurried ? 0 : GATHER_MS);
}

void projector_round_ended(struct projector *p, size_t size, uint64_t duration_ms, bool busy,
                           bool failed)
{
    struct keyspace *ks = p->ks;
    uint64_t rest_ms = p->taken == p->sweep.count ? GATHER_MS : 0;
    if (busy)
        rest_ms = MIN(rest_ms + (duration_ms + 1) * REST_PER_WORK, REST_MS_MAX);
    if (p->hurried || projector_lag_ms(ks) > ks->config.record_lag_ms / 3)
        rest_ms = 0;
    if (failed) {
        rest_ms = RETRY_MS;
        /* Its keys are dirty again, and no younger. */
        p->dirty_since_ms = p->sweep_since_ms;
    } else {
        p->write_credit = size / 2 + 1;
        task_post(&ks->dispatch);
    }
    timer_start(&p->timer, rest_ms);
}

uint64_t projector_backlog(const struct keyspace *ks)
{
    const struct projector *p = ks->projector;
    if (!p)
        return 0;
    return table_of(p)->dirty.count + p->sweep.count - p->taken + round_size(p) +
           (p->audit != NULL);
}

uint64_t projector_lag_ms(const struct keyspace *ks)
{
    const struct projector *p = ks->projector;
    if (!p)
        return 0;
    uint64_t since_ms =
        p->round || p->taken < p->sweep.count ? p->sweep_since_ms : p->dirty_since_ms;
    return since_ms ? keyspace_now_ms(ks) - since_ms : 0;
}

bool projector_admits_write(struct keyspace *ks)
{
    struct projector *p = ks->projector;
    if (projector_lag_ms(ks) < ks->config.record_lag_ms / 3 * 2)
        return true;
    if (!p->write_credit)
        return false;
    p->write_credit--;
    return true;
}

void projector_inspect(struct projector *p, struct slice key)
{
    struct record *r = table_hold(table_of(p), key, 0);
    r->version_id = RECORD_VERSION_UNKNOWN;
    table_changed(table_of(p), r);
}

void projector_note_repair(struct projector *p, struct slice key, const char *fault)
{
    struct keyspace *ks = p->ks;
    struct record *r = table_find(table_of(p), key);
    if (r && (r->holders & RECORD_HELD_WRITING) && !projector_has_rights(ks)) {
        r->version_id = RECORD_VERSION_UNKNOWN;
        return;
    }
    if (!fault || (p->audit && p->audits_a_clearing))
        return;
    if ((++ks->record_repairs <= REPAIRS_LOGGED || ks->record_repairs % 1000 == 0) &&
        !keyspace_is_offline(ks))
        log_info("keyspace %s: repair %" PRIu64 ": the record of %.*s %s", ks->config.name,
                 ks->record_repairs, SLICE_ARG(key), fault);
}

bool projector_wrote(const struct projector *p, const struct store_version *version)
{
    return slice_starts_with(version->identity, p->ks->layout.identity_prefix);
}

void projector_start(struct keyspace *ks)
{
    struct projector *p = ks->projector = xcalloc(1, sizeof *p);
    p->ks = ks;
    p->identity = arena_printf(&p->memory, "%.*s%" PRId64, SLICE_ARG(ks->layout.identity_prefix),
                               ks->position.epoch);
    task_init(&p->on_dirty, ks->scheduler, on_dirty);
    timer_init(&p->timer, ks->scheduler, work);
    table_of(p)->on_dirty = &p->on_dirty;
    audit_start(p);
    if (!ks->store->exclusive || ks->sharing.prefix_count)
        feed_start(p);
}

static void release_list(struct table *table, struct record_list *list, size_t first)
{
    for (size_t i = first; i < list->count; i++)
        table_release(table, list->items[i], RECORD_HELD_DIRTY);
    free(list->items);
    *list = (struct record_list){0};
}

void projector_abandon(struct keyspace *ks)
{
    struct projector *p = ks->projector;
    struct table *table = table_of(p);
    feed_stop(p);
    audit_abandon(p);
    round_abandon(p);
    table->on_dirty = NULL;
    release_list(table, &p->sweep, p->taken);
    release_list(table, &table->dirty, 0);
    task_cancel(&p->on_dirty);
    timer_stop(&p->timer);
    arena_fini(&p->memory);
    free(p);
    ks->projector = NULL;
}

void projector_hurry(struct keyspace *ks, bool hurried)
{
    ks->projector->hurried = hurried;
}
