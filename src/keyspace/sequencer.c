/* The one proxy that appends in this epoch: evaluates proposals into batches, and acknowledges a
 * batch only when the store has put it directly after the last one. */
#include <assert.h>

#include "base/memory.h"
#include "keyspace/append.h"
#include "keyspace/projector.h"

enum {
    /* While this many are out, proposals gather for the next: that is the group commit. */
    APPENDS_IN_FLIGHT = 3
};

void sequencer_init(struct keyspace *ks)
{
    struct sequencer *s = &ks->sequencer;
    list_init(&s->batches);
    list_init(&s->appends);
    list_init(&s->followers);
    list_init(&s->callers);
}

void sequencer_begin(struct keyspace *ks)
{
    struct sequencer *s = &ks->sequencer;
    assert(list_empty(&s->batches) && ks->position.index == 0);
    s->led_epoch = ks->position.epoch;
    s->next_index = 1;
    s->roster_due_ms = 0;
    s->map_generation = ks->store->map_generation;
    ks->model->ops->lead(ks->model, keyspace_time(ks));
    task_post(&ks->dispatch);
}

void sequencer_end(struct keyspace *ks)
{
    struct sequencer *s = &ks->sequencer;
    while (!list_empty(&s->appends))
        CONTAINER_OF(list_pop(&s->appends), struct append, link)->ks = NULL;
    s->append_count = 0;
    ks->model->ops->discard(ks->model);
}

static struct batch *batch_new(struct keyspace *ks)
{
    struct batch *b = xcalloc(1, sizeof *b);
    b->epoch = ks->position.epoch;
    list_init(&b->proposals);
    list_append(&ks->sequencer.batches, &b->link);
    return b;
}

void batch_free(struct batch *b)
{
    assert(list_empty(&b->proposals));
    list_remove(&b->link);
    buf_fini(&b->items);
    buf_fini(&b->results);
    free(b);
}

void sequencer_void_batches(struct keyspace *ks)
{
    struct list *batches = &ks->sequencer.batches;
    while (!list_empty(batches)) {
        struct batch *last = CONTAINER_OF(batches->prev, struct batch, link);
        proposals_requeue(ks, &last->proposals);
        batch_free(last);
    }
}

/* ---- Acknowledging ---- */

static void complete_entryless_batches(struct keyspace *ks)
{
    list_for_each (link, &ks->sequencer.batches) {
        struct batch *b = CONTAINER_OF(link, struct batch, link);
        if (b->last_index)
            break;
        replay_batch(ks, (struct slice){0}, b);
    }
}

/* NULL if the entry counts. */
static const char *doubt_about(const struct keyspace *ks, const struct append *a)
{
    if (a->write.request.error.status != ST_OK)
        return a->write.request.error.message;
    if (!slice_equal(a->put.version.identity, a->put.identity) ||
        a->entry.index != ks->position.index + 1)
        return "the store has answered another request than the one that was due";
    if (layout_entry_sequence(&ks->layout, a->put.sequence_key) != ks->position.sequence + 1)
        return "another proxy has written to the journal";
    return NULL;
}

static void appended(struct append *a)
{
    struct keyspace *ks = a->ks;
    list_remove(&a->link);
    ks->sequencer.append_count--;
    const char *doubt = doubt_about(ks, a);
    if (doubt) {
        keyspace_end_epoch(ks, doubt);
        if (a->write.request.error.status != ST_OK)
            keyspace_survives(ks, &a->write.request.error);
        return;
    }
    ks->troubled = false;
    followers_push(ks, ks->position.sequence + 1, buf_slice(&a->sealed));
    if (!replay_contents(ks, &a->entry, slice_skip(buf_slice(&a->sealed), a->piece_start)))
        return;
    complete_entryless_batches(ks);
    keyspace_set_serving(ks, true);
    if (!a->entry.more)
        checkpoint_save_if_due(ks);
    task_post(&ks->dispatch);
}

static void append_batch(struct keyspace *ks, struct batch *b)
{
    struct sequencer *s = &ks->sequencer;
    struct slice rest = buf_slice(&b->items);
    do {
        /* A batch is closed just past ENTRY_BYTES, and such a one is not worth splitting. */
        struct slice piece =
            slice_of(rest.data, rest.len < ENTRY_BYTES / 4 * 5 ? rest.len : ENTRY_BYTES);
        rest = slice_skip(rest, piece.len);
        b->last_index = s->next_index++;
        struct keyspace_entry entry = {b->epoch, b->last_index, rest.len > 0};
        list_append(&s->appends, &append_entry(ks, &entry, piece, appended)->link);
        s->append_count++;
    } while (rest.len);
    buf_fini(&b->items);
}

/* ---- Evaluating ---- */

static bool evaluate(struct keyspace *ks, struct batch *b, struct slice command,
                     struct model_time now)
{
    size_t start = item_begin(&b->items, KEYSPACE_ITEM_EFFECTS);
    if (command.len)
        ks->model->ops->evaluate(ks->model, command, now, &b->items, &b->results);
    bool has_effects = b->items.len > start;
    item_end(&b->items, start);
    b->item_count += has_effects;
    return has_effects;
}

/* A follower learns its result from the journal, so the fate of the two is always the same. */
static void evaluate_forwarded(struct keyspace *ks, struct batch *b, struct proposal *p,
                               struct model_time now)
{
    struct keyspace_ticket ticket;
    if (followers_ticket(p, &ticket)) {
        size_t result_start = b->results.len;
        evaluate(ks, b, p->command, now);
        size_t start = item_begin(&b->items, KEYSPACE_ITEM_TICKET);
        keyspace_ticket_encode(&b->items, &ticket);
        buf_append(&b->items, slice_skip(buf_slice(&b->results), result_start));
        item_end(&b->items, start);
        b->item_count++;
        b->results.len = result_start;
    }
    p->done(p, ST_OK, (struct slice){0});
}

static void evaluate_proposal(struct keyspace *ks, struct batch *b, struct proposal *p,
                              struct model_time now)
{
    if (p->from_follower) {
        evaluate_forwarded(ks, b, p, now);
        return;
    }
    p->result_start = b->results.len;
    evaluate(ks, b, p->command, now);
    p->result_len = b->results.len - p->result_start;
    p->items_before_done = b->item_count;
    list_append(&b->proposals, &p->link);
}

static bool has_room(const struct batch *b)
{
    return b->items.len < ENTRY_BYTES && b->results.len < ENTRY_BYTES;
}

static void evaluate_deadlines(struct keyspace *ks, struct batch *b, struct model_time now)
{
    struct buf command = {0};
    size_t results_len = b->results.len;
    while (ks->sequencer.deadlines_due && has_room(b)) {
        command.len = 0;
        ks->sequencer.deadlines_due = ks->model->ops->due(ks->model, now, &command);
        evaluate(ks, b, buf_slice(&command), now);
        b->results.len = results_len;
    }
    buf_fini(&command);
}

static void add_roster(struct keyspace *ks, struct batch *b, uint64_t now_ms)
{
    if (ks->store->exclusive || now_ms < ks->sequencer.roster_due_ms)
        return;
    ks->sequencer.roster_due_ms = now_ms + HEARTBEAT_MS;
    size_t start = item_begin(&b->items, KEYSPACE_ITEM_ROSTER);
    followers_write_roster(ks, &b->items);
    item_end(&b->items, start);
    b->item_count++;
}

static void fill(struct keyspace *ks, struct batch *b)
{
    struct model_time now = keyspace_time(ks);
    struct list *urgent = &ks->queue[LANE_URGENT];
    struct list *normal = &ks->queue[LANE_NORMAL];
    add_roster(ks, b, now.monotonic_ms);
    while (!list_empty(urgent) && has_room(b))
        evaluate_proposal(ks, b, proposal_at(list_pop(urgent)), now);
    evaluate_deadlines(ks, b, now); /* after the heartbeats that were waiting */
    while (!list_empty(normal) && has_room(b) && projector_admits_write(ks))
        evaluate_proposal(ks, b, proposal_at(list_pop(normal)), now);
}

void sequencer_dispatch(struct keyspace *ks)
{
    struct sequencer *s = &ks->sequencer;
    if (s->map_generation != ks->store->map_generation) {
        keyspace_end_epoch(ks, "the store's shards have changed");
        return;
    }
    while (s->append_count < APPENDS_IN_FLIGHT) {
        struct batch *b = batch_new(ks);
        fill(ks, b);
        if (!b->items.len && list_empty(&b->proposals)) {
            batch_free(b);
            break;
        }
        /* On a shared store only an entry shows that this proxy still leads. */
        if (b->items.len || !ks->store->exclusive)
            append_batch(ks, b);
    }
    complete_entryless_batches(ks);
}

void sequencer_dispatch_read_only(struct keyspace *ks)
{
    for (int lane = 0; lane < LANES; lane++) {
        while (!list_empty(&ks->queue[lane])) {
            struct proposal *p = proposal_at(list_pop(&ks->queue[lane]));
            struct batch trial = {0};
            if (evaluate(ks, &trial, p->command, keyspace_time(ks))) {
                ks->model->ops->discard(ks->model);
                p->done(p, ST_NO_SPACE, (struct slice){0});
            } else {
                p->done(p, ST_OK, buf_slice(&trial.results));
            }
            buf_fini(&trial.items);
            buf_fini(&trial.results);
        }
    }
}
