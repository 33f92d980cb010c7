/* Schedulers whose time moves only when a test says so: one for the test, and one a thread. */
#pragma once

#include "net/loop.h"

enum {
    SIM_THREADS = 3
};

/* It can be paused, and its clocks are set differently from the others'. */
struct sim_thread {
    struct loop loop; /* only its scheduler works */
    struct sim_clock *clock;
    uint64_t paused_until_ms;
    uint64_t skew_ms;
};

struct sim_clock {
    struct scheduler scheduler;
    uint64_t now_ms;
    struct sim_thread threads[SIM_THREADS];
};

static inline uint64_t sim_clock_monotonic_ms(struct scheduler *s)
{
    return CONTAINER_OF(s, struct sim_clock, scheduler)->now_ms;
}

static inline uint64_t sim_thread_monotonic_ms(struct scheduler *s)
{
    const struct sim_thread *t = CONTAINER_OF(s, struct sim_thread, loop.scheduler);
    return t->clock->now_ms + t->skew_ms;
}

static inline int64_t sim_wall_ms(struct scheduler *s)
{
    return 1700000000000 + (int64_t)scheduler_now_ms(s);
}

static inline void sim_clock_init(struct sim_clock *clock)
{
    clock->now_ms = 1000;
    scheduler_init(&clock->scheduler, sim_clock_monotonic_ms, sim_wall_ms);
    for (struct sim_thread *t = clock->threads; t != clock->threads + SIM_THREADS; t++) {
        t->clock = clock;
        t->paused_until_ms = t->skew_ms = 0;
        scheduler_init(&t->loop.scheduler, sim_thread_monotonic_ms, sim_wall_ms);
    }
}

static inline bool sim_thread_paused(const struct sim_thread *t)
{
    return t->clock->now_ms < t->paused_until_ms;
}

static inline uint64_t sim_clock_next_ms(struct sim_clock *clock)
{
    uint64_t idle_ms = (uint64_t)scheduler_idle_ms(&clock->scheduler); /* none is the longest */
    for (struct sim_thread *t = clock->threads; t != clock->threads + SIM_THREADS; t++) {
        uint64_t own_ms = sim_thread_paused(t) ? t->paused_until_ms - clock->now_ms
                                               : (uint64_t)scheduler_idle_ms(&t->loop.scheduler);
        idle_ms = MIN(idle_ms, own_ms);
    }
    return clock->now_ms + MIN(idle_ms, UINT32_MAX);
}

/* Runs everything that falls due in the next `duration_ms`, in order. */
static inline void sim_clock_advance(struct sim_clock *clock, uint64_t duration_ms)
{
    uint64_t end_ms = clock->now_ms + duration_ms;
    for (uint64_t next_ms = clock->now_ms; next_ms <= end_ms; next_ms = sim_clock_next_ms(clock)) {
        clock->now_ms = next_ms;
        scheduler_run_timers(&clock->scheduler);
        for (struct sim_thread *t = clock->threads; t != clock->threads + SIM_THREADS; t++)
            if (!sim_thread_paused(t))
                scheduler_run_timers(&t->loop.scheduler);
    }
    clock->now_ms = end_ms;
}
