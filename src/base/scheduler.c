#include "base/scheduler.h"

void scheduler_init(struct scheduler *s, uint64_t (*monotonic_ms)(struct scheduler *),
                    int64_t (*wall_ms)(struct scheduler *))
{
    *s = (struct scheduler){.monotonic_ms = monotonic_ms, .wall_ms = wall_ms};
    list_init(&s->tasks);
}

void scheduler_fini(struct scheduler *s)
{
    heap_fini(&s->timers);
}

void scheduler_run_tasks(struct scheduler *s)
{
    while (!list_empty(&s->tasks)) {
        struct task *t = CONTAINER_OF(list_pop(&s->tasks), struct task, link);
        t->run(t);
    }
}

void scheduler_run_timers(struct scheduler *s)
{
    uint64_t now_ms = scheduler_now_ms(s);
    for (struct heap_node *due; (due = heap_least(&s->timers)) && due->key <= now_ms;) {
        heap_remove(&s->timers, due);
        task_post(&CONTAINER_OF(due, struct timer, deadline)->expiry);
    }
    scheduler_run_tasks(s);
}

int64_t scheduler_idle_ms(struct scheduler *s)
{
    const struct heap_node *next = heap_least(&s->timers);
    if (!next)
        return -1;
    uint64_t now_ms = scheduler_now_ms(s);
    return next->key > now_ms ? (int64_t)(next->key - now_ms) : 0;
}

void task_init(struct task *t, struct scheduler *s, void (*run)(struct task *))
{
    *t = (struct task){.scheduler = s, .run = run};
    list_init(&t->link);
}

void task_post(struct task *t)
{
    if (list_empty(&t->link))
        list_append(&t->scheduler->tasks, &t->link);
}

void task_cancel(struct task *t)
{
    list_remove(&t->link);
}

static void timer_expired(struct task *expiry)
{
    struct timer *t = CONTAINER_OF(expiry, struct timer, expiry);
    t->fire(t);
}

void timer_init(struct timer *t, struct scheduler *s, void (*fire)(struct timer *))
{
    *t = (struct timer){.fire = fire};
    task_init(&t->expiry, s, timer_expired);
}

void timer_start(struct timer *t, uint64_t delay_ms)
{
    struct scheduler *s = t->expiry.scheduler;
    task_cancel(&t->expiry);
    heap_set(&s->timers, &t->deadline, scheduler_now_ms(s) + delay_ms);
}

void timer_stop(struct timer *t)
{
    task_cancel(&t->expiry);
    heap_remove(&t->expiry.scheduler->timers, &t->deadline);
}

bool timer_running(const struct timer *t)
{
    return heap_holds(&t->deadline) || !list_empty(&t->expiry.link);
}
