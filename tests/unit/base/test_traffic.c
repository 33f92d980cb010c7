#include <criterion/criterion.h>

#include "base/traffic.h"
#include "support/sim_clock.h"

static uint64_t now_us = 1;
static int clock_reads;

static uint64_t read_clock(void)
{
    clock_reads++;
    return now_us;
}

static size_t bucket_of(uint64_t duration_us)
{
    struct histogram h = {0};
    histogram_add(&h, duration_us, 1);
    size_t bucket = 0;
    while (!h.counts[bucket])
        bucket++;
    return bucket;
}

Test(histogram, a_bucket_takes_its_bound_and_no_more)
{
    cr_assert_eq(bucket_of(0), 0);
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        cr_assert_eq(bucket_of(histogram_bound_us(i)), i);
        cr_assert_eq(bucket_of(histogram_bound_us(i) + 1), i + 1);
    }
    cr_assert_eq(bucket_of(UINT64_MAX), HISTOGRAM_BOUNDS);
}

Test(traffic, the_clock_is_read_for_bursts_and_not_for_requests)
{
    struct sim_clock clock;
    struct traffic t;
    sim_clock_init(&clock);
    traffic_init(&t, &clock.scheduler, read_clock);
    traffic_add_operation(&t, "read");
    traffic_add_operation(&t, "write");
    uint64_t write_received_us = traffic_now_us(&t);
    for (int i = 0; i < 1000; i++) {
        traffic_answered(&t, 0, traffic_now_us(&t));
        now_us++;
    }
    scheduler_run_tasks(&clock.scheduler);
    now_us += 2000;
    traffic_answered(&t, 1, write_received_us);
    scheduler_run_tasks(&clock.scheduler);

    cr_assert_eq(clock_reads, 3);
    cr_assert_eq(t.operations[0].latency.counts[bucket_of(1000)], 1000);
    cr_assert_eq(t.operations[0].latency.sum_us, 1000000);
    cr_assert_eq(t.operations[1].latency.counts[bucket_of(3000)], 1);
    cr_assert_eq(t.operations[1].latency.sum_us, 3000);
    scheduler_fini(&clock.scheduler);
}
