/* The admin port: /readyz, /metrics and /shared, for all the keyspaces of a process. */
#pragma once

#include "admin/host.h"
#include "net/http.h"

struct admin {
    struct host *const *hosts;
    size_t host_count;
    struct courier *courier; /* of the loop that it runs on */
    struct http_server *server;
};

/* The caller has set the rest of `a`, and closes the server before it stops the hosts. */
enum status admin_listen(struct admin *a, struct loop *loop, const struct address *address,
                         struct error *err);

/* What one keyspace says of itself. */
struct sample {
    const char *name;
    bool serving;
    bool given_way;
    struct keyspace_stats stats;
};

/* sharing.c */
void admin_serve_sharing(struct admin *a, struct http_exchange *e);

/* metrics.c: in Prometheus's text format. */
void admin_write_metrics(struct buf *out, const struct sample *samples, size_t count);
