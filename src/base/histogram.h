/* Durations in fixed buckets, each twice as wide as the last. All zeros is an empty histogram. */
#pragma once

#include <stdint.h>

#include "base/util.h"

enum {
    HISTOGRAM_FIRST_BOUND_US = 25,
    HISTOGRAM_BOUNDS = 20, /* up to 13 s */
};

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* the last has no bound */
    uint64_t sum_us;
};

/* The longest duration that the bucket takes. */
static inline uint64_t histogram_bound_us(size_t bucket)
{
    return (uint64_t)HISTOGRAM_FIRST_BOUND_US << bucket;
}

static inline void histogram_add(struct histogram *h, uint64_t duration_us, uint64_t count)
{
    uint64_t bounds_passed = duration_us ? (duration_us - 1) / HISTOGRAM_FIRST_BOUND_US : 0;
    int bucket = bounds_passed ? 64 - __builtin_clzll(bounds_passed) : 0;
    h->counts[MIN(bucket, HISTOGRAM_BOUNDS)] += count;
    h->sum_us += duration_us * count;
}
