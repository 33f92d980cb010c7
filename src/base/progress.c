#include "base/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    TERMINAL_INTERVAL_MS = 200,
    PLAIN_INTERVAL_MS = 5000
};

#define CLEAR_LINE "\r\033[K"

struct amount_text progress_amount(uint64_t amount, enum progress_unit unit)
{
    static const char *const names[] = {"KiB", "MiB", "GiB", "TiB"};
    struct amount_text out;
    if (unit == PROGRESS_KEYS || amount < KIB) {
        snprintf(out.text, sizeof out.text, "%" PRIu64 " %s", amount,
                 unit == PROGRESS_KEYS ? "keys" : "B");
        return out;
    }
    size_t name = 0;
    double scaled = (double)amount / KIB;
    for (; scaled >= KIB && name + 1 < ARRAY_LEN(names); name++)
        scaled /= KIB;
    snprintf(out.text, sizeof out.text, "%.1f %s", scaled, names[name]);
    return out;
}

/* Reading it costs a few nanoseconds. */
static uint64_t coarse_ms(void)
{
    return (uint64_t)clock_read_us(CLOCK_MONOTONIC_COARSE) / 1000;
}

struct progress progress_begin(const char *what, enum progress_unit unit, uint64_t total)
{
    uint64_t now_ms = coarse_ms();
    struct progress p = {what, unit, total, 0, now_ms, now_ms, isatty(STDERR_FILENO)};
    if (p.terminal)
        fprintf(stderr, CLEAR_LINE "%s", what);
    return p;
}

void progress_set(struct progress *p, uint64_t done)
{
    uint64_t now_ms = coarse_ms();
    p->done = done;
    if (now_ms < p->shown_ms + (p->terminal ? TERMINAL_INTERVAL_MS : PLAIN_INTERVAL_MS))
        return;
    p->shown_ms = now_ms;
    uint64_t rate = done * 1000 / (now_ms - p->began_ms);
    char rest[80] = "";
    if (p->total >= done && rate)
        snprintf(rest, sizeof rest, ", %" PRIu64 "%%, %" PRIu64 " s left", done * 100 / p->total,
                 (p->total - done + rate - 1) / rate);
    char line[200];
    snprintf(line, sizeof line, "%s: %s, %s/s%s", p->what, progress_amount(done, p->unit).text,
             progress_amount(rate, p->unit).text, rest);
    if (p->terminal)
        fprintf(stderr, CLEAR_LINE "%s", line);
    else
        log_info("%s", line);
}

void progress_end(struct progress *p, bool succeeded)
{
    if (p->terminal)
        fputs(CLEAR_LINE, stderr);
    if (succeeded)
        log_info("%s: %s in %.1f s", p->what, progress_amount(MAX(p->done, p->total), p->unit).text,
                 (double)(coarse_ms() - p->began_ms) / 1000);
}
