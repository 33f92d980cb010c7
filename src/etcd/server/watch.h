/* Watch streams and their watchers.
 *
 * A watcher that is in step is subscribed, and gathers its events as they are applied. One that
 * starts in the past, or whose stream is full, is lagging: it costs nothing but its next revision,
 * and is fed from the log as its stream has room. */
#pragma once

#include "etcd/server/server.h"

enum {
    ETCD_WATCHERS_MAX = 1000000, /* a stream */
    PROGRESS_WATCH_ID = -1,
};

struct watch_stream {
    struct etcd_call call;
    struct map watchers;
    int64_t next_id;
    size_t gathered_bytes;
    struct list lagging; /* watchers */
    struct list lagging_link;
    struct timer progress;
};

struct watcher {
    struct etcd_subscriber subscriber;
    struct watch_stream *stream;
    int64_t id;
    int64_t start_revision;
    int64_t next_revision; /* while it lags */
    bool subscribed;
    struct list lagging_link;
    struct buf events;
    int64_t events_revision; /* of the last */
    bool without_puts, without_deletes, with_previous, fragments, wants_progress;
    bool quiet; /* since the last progress report was due */
    uint8_t keys[];
};

static inline bool watcher_lags(const struct watcher *w)
{
    return !list_empty(&w->lagging_link);
}

/* watchers.c */

void watcher_start(struct watcher *w);
/* Sends what it has gathered. */
void watcher_flush(struct watcher *w);
/* The caller takes it out of its stream's map. */
void watcher_free(struct watcher *w);
void watch_stream_drained(struct watch_stream *s);
void watch_stream_send(struct watch_stream *s, int64_t revision,
                       const Etcdserverpb__WatchResponse *response, struct slice events);
