#include "base/traffic.h"

#include <assert.h>

static void end_burst(struct task *task)
{
    struct traffic *t = CONTAINER_OF(task, struct traffic, end_burst);
    uint64_t duration_us = t->tallied_count ? t->monotonic_us() - t->burst_us : 0;
    while (t->tallied_count) {
        struct traffic_operation *o = &t->operations[t->tallied[--t->tallied_count]];
        histogram_add(&o->latency, duration_us, o->answered_in_burst);
        o->answered_in_burst = 0;
    }
    t->burst_us = 0;
}

void traffic_begin_burst(struct traffic *t)
{
    t->burst_us = t->monotonic_us();
    task_post(&t->end_burst);
}

void traffic_init(struct traffic *t, struct scheduler *scheduler, uint64_t (*monotonic_us)(void))
{
    *t = (struct traffic){.monotonic_us = monotonic_us};
    task_init(&t->end_burst, scheduler, end_burst);
}

void traffic_add_operation(struct traffic *t, const char *name)
{
    assert(t->operation_count < TRAFFIC_OPERATIONS_MAX);
    t->operations[t->operation_count++].name = name;
}
