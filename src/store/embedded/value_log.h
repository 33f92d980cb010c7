/* Journal entries and checkpoint chunks, in files beside a shard's LevelDB, which keeps only where
 * they are. They are most of the bytes written and soon deleted, so LevelDB would checksum, copy
 * and merge them several times for nothing.
 *
 * A segment is a file of frames, one for each commit. It holds the values of one folder of keys,
 * which are deleted in order, and it goes when the last of them has.
 *
 * A commit of nothing but appends to the active segment is durable once its frame is. LevelDB hears
 * of it with a later commit, or from `value_log_replay`. Calls block. */
#pragma once

#include "base/error.h"
#include "protocols/embedded.jute.h"

struct value_log {
    const char *directory;
    struct segment *segments; /* oldest first */
    size_t segment_count, segment_capacity;
    int64_t last_number;
    int64_t active;      /* as LevelDB has it; 0: none */
    int64_t next_active; /* from its next commit */
    int64_t *unused;     /* files that LevelDB no longer names */
    size_t unused_count, unused_capacity;
    int64_t reading; /* the segment that `reading_fd` has open; 0: none */
    int reading_fd;
};

/* Borrows `directory`. `saved` is what value_log_save wrote, or empty. Close the log after a
 * failure too. */
enum status value_log_open(struct value_log *log, const char *directory, struct slice saved,
                           struct error *err);
void value_log_close(struct value_log *log);
/* Once, after opening: gives each append that was committed after `saved`. */
enum status value_log_replay(struct value_log *log,
                             void (*append)(void *context, const struct embedded_logged *,
                                            const struct embedded_place *),
                             void *context, struct error *err);

/* Adds a value to the next commit. */
struct embedded_place value_log_add(struct value_log *log, const struct embedded_logged *logged,
                                    bool is_append);
/* No record points to that value from the next commit on. */
void value_log_forget(struct value_log *log, const struct embedded_place *place);
/* `alone`: LevelDB does not commit too, since all that was added went to the active segment. */
enum status value_log_sync(struct value_log *log, bool alone, struct error *err);
/* After a sync, for LevelDB to commit. If either fails, close the log without tidying: it already
 * counts as unused the files that the commit would have let go. */
void value_log_save(struct value_log *log, struct buf *out);

enum status value_log_read(struct value_log *log, const struct embedded_place *place,
                           struct arena *memory, struct slice *value, struct error *err);
/* Removes one file that no committed record needs. False if there is none. */
bool value_log_tidy(struct value_log *log);
