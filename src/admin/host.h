/* One keyspace with its front end, on a thread and an event loop of its own. Other threads reach it
 * only by errands. */
#pragma once

#include "keyspace/front_end.h"
#include "net/courier.h"
#include "store/open.h"

struct host {
    /* Set by the owner, and borrowed. */
    struct keyspace_config config; /* its name, prefix and limits */
    const struct front_end_ops *protocol;
    const void *protocol_config;
    struct store_source *source;
    struct courier *owner;
    /* These run on the owner's loop. After the first, the host still has to be stopped. */
    void (*failed)(struct host *, const struct error *);
    void (*ended)(struct host *);
    void *context;

    struct courier courier;

    /* The thread's own. NULL until the store has been reached. */
    struct keyspace *keyspace;
    struct front_end *front_end;
    struct store *store;
    struct loop loop;
    uv_thread_t thread;
    struct errand stop, report_failure, report_end;
    struct error failure;
};

enum status host_start(struct host *h, struct error *err);
/* No errand may follow. The host may be freed once `ended` has run. */
void host_stop(struct host *h);
