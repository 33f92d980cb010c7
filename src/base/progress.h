/* Long work, shown on stderr: one changing line on a terminal, and plain lines elsewhere. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum progress_unit {
    PROGRESS_BYTES,
    PROGRESS_KEYS
};

struct progress {
    const char *what;
    enum progress_unit unit;
    uint64_t total; /* 0: unknown */
    uint64_t done;
    uint64_t began_ms, shown_ms;
    bool terminal;
};

struct amount_text {
    char text[32];
};

/* Such as "1.5 MiB" or "20 keys". */
struct amount_text progress_amount(uint64_t amount, enum progress_unit unit);

/* Borrows `what`. */
struct progress progress_begin(const char *what, enum progress_unit unit, uint64_t total);
/* Cheap enough for every item. */
void progress_set(struct progress *p, uint64_t done);
/* Comes before anything else is written to stderr. Work that has failed leaves no line. */
void progress_end(struct progress *p, bool succeeded);
