/* The value of the key in the legacy cluster that guards reverse writes and says how far they are:
 * "FLIP POSITION REVISION", and then any of the words exact, finished, fenced and settled. */
#pragma once

#include "base/buf.h"

struct reverse_marker {
    int64_t flip;     /* the revision of the cutover; 0 if nothing has been written back */
    int64_t position; /* in the backlog */
    int64_t revision; /* ours, of the last transaction that has been written back */
    bool exact;       /* no write is acknowledged before it is there */
    bool finished;
    bool fenced;  /* by a forced rollback */
    bool settled; /* which has done all that must not be repeated */
};

/* What cannot be read counts as 0. */
struct reverse_marker reverse_marker_parse(struct slice text);
/* Replaces what `out` holds. */
void reverse_marker_format(const struct reverse_marker *m, struct buf *out);
/* Whether the cutover at `flip` has been undone, or replaced by another's. `changed` is the legacy
 * revision of the marker's last change. */
bool reverse_marker_deposes(const struct reverse_marker *m, int64_t changed, int64_t flip);
