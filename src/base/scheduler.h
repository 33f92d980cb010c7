/* Time, timers and deferred work for one thread, with no I/O of its own: net/loop.h drives it from
 * libuv, and a test from a simulated clock.
 *
 * Timers and tasks live in their owner's memory, which may be freed as soon as they are stopped or
 * cancelled, also from their own callback. */
#pragma once

#include "base/heap.h"
#include "base/list.h"

struct scheduler {
    uint64_t (*monotonic_ms)(struct scheduler *);
    int64_t (*wall_ms)(struct scheduler *);
    struct heap timers;
    struct list tasks;
};

struct task {
    struct list link;
    struct scheduler *scheduler;
    void (*run)(struct task *);
};

struct timer {
    struct heap_node deadline;
    struct task expiry;
    void (*fire)(struct timer *);
};

void scheduler_init(struct scheduler *s, uint64_t (*monotonic_ms)(struct scheduler *),
                    int64_t (*wall_ms)(struct scheduler *));
void scheduler_fini(struct scheduler *s);

static inline uint64_t scheduler_now_ms(struct scheduler *s)
{
    return s->monotonic_ms(s);
}

/* Runs tasks until none is left. */
void scheduler_run_tasks(struct scheduler *s);
/* Fires the timers that are due on entry, and runs tasks. */
void scheduler_run_timers(struct scheduler *s);
/* How long until a timer is due; -1 if none is running. */
int64_t scheduler_idle_ms(struct scheduler *s);

/* A task runs once the input at hand has been handled, before the thread waits again. That is how
 * work is batched: posting a task that is already posted does nothing. */
void task_init(struct task *t, struct scheduler *s, void (*run)(struct task *));
void task_post(struct task *t);
void task_cancel(struct task *t);

/* A timer fires once. With no delay it still lets I/O run first, so long work goes on in slices by
 * restarting one. Starting a timer that is running moves it. */
void timer_init(struct timer *t, struct scheduler *s, void (*fire)(struct timer *));
void timer_start(struct timer *t, uint64_t delay_ms);
void timer_stop(struct timer *t);
bool timer_running(const struct timer *t);
