/* Shared by relay.c and relay_methods.c. */
#pragma once

#include "etcd/legacy/legacy.h"

enum call_kind {
    CALL_READ,
    CALL_WRITE,    /* it goes on if the client leaves, so that a cutover knows when it is over */
    CALL_BLOCKING, /* it can be started again on the same keys */
    CALL_LONG,     /* it may outlast the flip, since it reads one revision or none */
    CALL_KEEP_ALIVE,
    CALL_WATCH,
    CALL_REFUSED, /* here, as it is after cutover */
};

struct relay_method {
    struct etcd_method method;
    const struct etcd_method *local;
    enum call_kind kind;
};

/* The callbacks that relay calls of `local`. They expect to be the `rpc` of a relay_method. */
struct rpc_method etcd_relay_rpc(const struct rpc_method *local);
