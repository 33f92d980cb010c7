/* A scheduler whose time moves only when a test says so. */
#pragma once

#include "base/scheduler.h"

struct sim_clock {
    struct scheduler scheduler;
    uint64_t now_ms;
};

static inline uint64_t sim_clock_monotonic_ms(struct scheduler *s)
{
    return CONTAINER_OF(s, struct sim_clock, scheduler)->now_ms;
}

static inline int64_t sim_clock_wall_ms(struct scheduler *s)
{
    return 1700000000000 + (int64_t)sim_clock_monotonic_ms(s);
}

static inline void sim_clock_init(struct sim_clock *clock)
{
    clock->now_ms = 1000;
    scheduler_init(&clock->scheduler, sim_clock_monotonic_ms, sim_clock_wall_ms);
}

/* Runs everything that falls due in the next `duration_ms`, in order. */
static inline void sim_clock_advance(struct sim_clock *clock, uint64_t duration_ms)
{
    uint64_t end_ms = clock->now_ms + duration_ms;
    for (;;) {
        scheduler_run_timers(&clock->scheduler);
        int64_t idle_ms = scheduler_idle_ms(&clock->scheduler);
        if (idle_ms < 0 || clock->now_ms + (uint64_t)idle_ms > end_ms)
            break;
        clock->now_ms += (uint64_t)idle_ms;
    }
    clock->now_ms = end_ms;
}
