/* Which seeds a test runs, and failures that name theirs. */
#pragma once

#include <criterion/criterion.h>
#include <inttypes.h>

#include "base/random.h"
#include "base/util.h"

/* Of the cluster that is running. */
extern uint64_t sim_seed;

struct sim_seeds {
    uint64_t first, end;
};

/* $OXBRIDGE_SIM_SEEDS of them, or else `usual_count`, from $OXBRIDGE_SIM_FIRST or 1. From here on a
 * crash names its seed too. */
struct sim_seeds sim_seeds(uint64_t usual_count);

#define sim_for_each_seed(seed, usual_count)                                                       \
    for (uint64_t(seed) = sim_seeds(usual_count).first, seed##_end = sim_seeds(usual_count).end;   \
         (seed) < seed##_end; (seed)++)

_Noreturn void sim_fail(const char *format, ...) PRINTF_LIKE(1);

#define sim_expect(condition, ...) ((condition) ? (void)0 : sim_fail(__VA_ARGS__))
