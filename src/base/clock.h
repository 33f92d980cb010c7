/* The real clocks. Code that a simulation runs asks its scheduler instead. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t clock_read_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* It goes on through a suspend: a lease must not look fresh to a machine that has just woken. */
static inline uint64_t clock_monotonic_us(void)
{
    return (uint64_t)clock_read_us(CLOCK_BOOTTIME);
}

static inline uint64_t clock_monotonic_ms(void)
{
    return clock_monotonic_us() / 1000;
}

static inline int64_t clock_wall_ms(void)
{
    return clock_read_us(CLOCK_REALTIME) / 1000;
}
