#include "support/sim_seeds.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

uint64_t sim_seed;

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static void name_seed(int number)
{
    dprintf(STDERR_FILENO, "seed %" PRIu64 ": signal %d\n", sim_seed, number);
}

struct sim_seeds sim_seeds(uint64_t usual_count)
{
    const struct sigaction once = {.sa_handler = name_seed, .sa_flags = SA_RESETHAND};
    sigaction(SIGABRT, &once, NULL);
#ifndef __SANITIZE_ADDRESS__
    sigaction(SIGSEGV, &once, NULL);
#endif
    uint64_t first = number_from("OXBRIDGE_SIM_FIRST", 1);
    return (struct sim_seeds){first, first + number_from("OXBRIDGE_SIM_SEEDS", usual_count)};
}

void sim_fail(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it has just been started */
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cr_assert_fail("seed %" PRIu64 ": %s", sim_seed, message);
    abort();
}
