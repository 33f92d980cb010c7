#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "bench.h"

enum {
    PATIENCE_MS = 30000
};

struct slice bench_key(struct bench *b, uint64_t key)
{
    size_t len = strlen(b->options->prefix);
    uint64_t rest = key;
    char digits[20];
    size_t count = 0;
    for (; rest || count < 9; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    memcpy(b->key, b->options->prefix, len);
    b->key[len++] = '/';
    while (count)
        b->key[len++] = digits[--count];
    return slice_of(b->key, len);
}

/* Random bytes, which no server can compress. */
struct slice bench_value(struct bench *b, uint64_t key)
{
    for (size_t i = 0; i < b->options->value_bytes; i += sizeof(uint64_t)) {
        uint64_t word = random_next(&key);
        memcpy(b->value + i, &word, sizeof word);
    }
    return slice_of(b->value, b->options->value_bytes);
}

void bench_fail(struct bench *b, const char *format, ...)
{
    if (b->failure.status != ST_OK)
        return;
    b->failure.status = ST_IO;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(b->failure.message, sizeof b->failure.message, format, arguments);
    va_end(arguments);
    loop_stop(&b->loop);
}

static size_t bucket_of(uint64_t latency_us)
{
    int shift = MAX(63 - __builtin_clzll(latency_us | 1) - LATENCY_PRECISION_BITS, 0);
    return ((size_t)shift << LATENCY_PRECISION_BITS) + (latency_us >> shift);
}

uint64_t bench_percentile_us(const struct results *r, double fraction)
{
    uint64_t seen = 0;
    size_t bucket = 0;
    while ((double)(seen += r->latencies[bucket]) < fraction * (double)r->operations)
        bucket++;
    size_t shift = MAX(bucket >> LATENCY_PRECISION_BITS, 1) - 1;
    return MIN(((bucket - (shift << LATENCY_PRECISION_BITS) + 1) << shift) - 1, r->slowest_us);
}

static void issue(struct slot *slot, uint64_t now_us)
{
    struct bench *b = slot->client->bench;
    if (b->issued == b->limit || now_us >= b->deadline_us || b->failure.status != ST_OK)
        return;
    if (b->options->rate && b->issued > (now_us - b->began_us) * b->options->rate / 1000000) {
        slot->next_resting = b->resting;
        b->resting = slot;
        b->waiting++;
        if (!timer_running(&b->pacer))
            timer_start(&b->pacer, 1);
        return;
    }
    uint64_t keys = b->options->keys;
    bool reads = random_below(&b->random, 100) < b->read_percent;
    slot->action = reads ? ACTION_READ : b->write_action;
    /* Every key once, in a scattered order: the multiplier is a prime above any count of keys. */
    slot->key = b->write_action == ACTION_OVERWRITE ? random_below(&b->random, keys)
                                                    : b->issued * 2654435761 % keys;
    slot->sent_us = now_us;
    b->issued++;
    b->waiting++;
    b->driver->send(slot);
}

static void wake_resting(struct timer *timer)
{
    struct bench *b = CONTAINER_OF(timer, struct bench, pacer);
    struct slot *next = b->resting;
    b->resting = NULL;
    for (struct slot *slot; (slot = next); b->waiting--) {
        next = slot->next_resting;
        issue(slot, clock_monotonic_us());
    }
    if (!b->waiting)
        loop_stop(&b->loop);
}

void bench_completed(struct slot *slot)
{
    struct bench *b = slot->client->bench;
    uint64_t now_us = clock_monotonic_us();
    b->results.operations++;
    b->results.latencies[bucket_of(now_us - slot->sent_us)]++;
    b->results.slowest_us = MAX(b->results.slowest_us, now_us - slot->sent_us);
    b->progress++;
    issue(slot, now_us);
    if (--b->waiting == 0)
        loop_stop(&b->loop);
}

void bench_connected(struct bench *b)
{
    b->progress++;
    if (--b->waiting == 0)
        loop_stop(&b->loop);
}

static void check_progress(struct timer *timer)
{
    struct bench *b = CONTAINER_OF(timer, struct bench, watchdog);
    if (b->progress == b->progress_checked)
        bench_fail(b, "no reply for %d s", PATIENCE_MS / 1000);
    b->progress_checked = b->progress;
    timer_start(timer, PATIENCE_MS);
}

static void run_phase(struct bench *b, enum action write_action, uint64_t limit, uint64_t seconds)
{
    const struct bench_options *o = b->options;
    uint64_t began_us = b->began_us = clock_monotonic_us();
    b->write_action = write_action;
    b->issued = 0;
    b->limit = limit;
    b->deadline_us = seconds ? began_us + seconds * 1000000 : UINT64_MAX;
    b->results = (struct results){0};
    for (uint64_t slot = 0; slot < o->in_flight; slot++)
        for (uint64_t client = 0; client < o->connections; client++)
            issue(&b->clients[client].slots[slot], began_us);
    if (b->failure.status == ST_OK)
        loop_run(&b->loop);
    b->results.duration_us = clock_monotonic_us() - began_us;
}

static void run_workload(struct bench *b)
{
    const struct bench_options *o = b->options;
    if (strcmp(o->workload, "insert") == 0) {
        run_phase(b, ACTION_INSERT, o->keys, 0);
        return;
    }
    if (!o->skip_load)
        run_phase(b, ACTION_LOAD, o->keys, 0);
    b->read_percent = strcmp(o->workload, "read") == 0    ? 100
                      : strcmp(o->workload, "mixed") == 0 ? o->read_percent
                                                          : 0;
    run_phase(b, ACTION_OVERWRITE, o->operations ? o->operations : UINT64_MAX,
              o->operations ? 0 : o->seconds);
}

enum status bench_run(struct bench *b)
{
    const struct bench_options *o = b->options;
    if (loop_init(&b->loop, &b->failure) != ST_OK)
        return b->failure.status;
    b->random = o->seed;
    b->value = xmalloc(o->value_bytes + sizeof(uint64_t));
    b->clients = xcalloc(o->connections, sizeof *b->clients);
    timer_init(&b->watchdog, &b->loop.scheduler, check_progress);
    timer_start(&b->watchdog, PATIENCE_MS);
    timer_init(&b->pacer, &b->loop.scheduler, wake_resting);
    b->waiting = o->connections;
    for (struct client *c = b->clients; c != b->clients + o->connections; c++) {
        c->bench = b;
        c->slots = xcalloc(o->in_flight, sizeof *c->slots);
        for (uint64_t i = 0; i < o->in_flight; i++)
            c->slots[i].client = c;
        b->driver->connect(c);
    }
    loop_run(&b->loop);
    run_workload(b);
    timer_stop(&b->watchdog);
    timer_stop(&b->pacer);
    for (uint64_t i = 0; i < o->connections; i++) {
        b->driver->disconnect(&b->clients[i]);
        free(b->clients[i].slots);
    }
    loop_fini(&b->loop);
    free(b->clients);
    free(b->value);
    return b->failure.status;
}
