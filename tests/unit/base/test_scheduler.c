#include <criterion/criterion.h>

#include "support/sim_clock.h"

struct counter {
    struct timer timer;
    int fired;
    struct timer *stops;
    bool restarts;
};

static void count(struct timer *t)
{
    struct counter *c = CONTAINER_OF(t, struct counter, timer);
    c->fired++;
    if (c->stops)
        timer_stop(c->stops);
    if (c->restarts)
        timer_start(t, 0);
}

Test(scheduler, a_timer_that_restarts_itself_lets_the_loop_turn)
{
    struct sim_clock clock;
    struct counter c = {.restarts = true};
    sim_clock_init(&clock);
    timer_init(&c.timer, &clock.scheduler, count);
    timer_start(&c.timer, 0);
    scheduler_run_timers(&clock.scheduler);
    cr_assert_eq(c.fired, 1);
    cr_assert_eq(scheduler_idle_ms(&clock.scheduler), 0);
    scheduler_fini(&clock.scheduler);
}

Test(scheduler, a_due_timer_can_still_be_stopped)
{
    struct sim_clock clock;
    struct counter second = {0};
    struct counter first = {.stops = &second.timer};
    sim_clock_init(&clock);
    timer_init(&first.timer, &clock.scheduler, count);
    timer_init(&second.timer, &clock.scheduler, count);
    timer_start(&second.timer, 20);
    timer_start(&first.timer, 10);
    clock.now_ms += 30;
    scheduler_run_timers(&clock.scheduler);
    cr_assert(first.fired == 1 && second.fired == 0);
    scheduler_fini(&clock.scheduler);
}
