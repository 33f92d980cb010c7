/* etcd's errors. Proxies pass these numbers to each other, so new ones go at the end. */
#pragma once

#include "net/grpc.h"

enum etcd_error {
    ETCD_OK,
    ETCD_EMPTY_KEY,
    ETCD_KEY_NOT_FOUND,
    ETCD_VALUE_PROVIDED,
    ETCD_LEASE_PROVIDED,
    ETCD_TOO_MANY_OPS,
    ETCD_DUPLICATE_KEY,
    ETCD_INVALID_SORT,
    ETCD_TOO_LARGE,
    ETCD_COMPACTED,
    ETCD_FUTURE_REVISION,
    ETCD_NO_SPACE,
    ETCD_TOO_MANY_REQUESTS,
    ETCD_LEASE_NOT_FOUND,
    ETCD_LEASE_EXISTS,
    ETCD_TTL_TOO_LARGE,
    ETCD_NO_LEADER,
    ETCD_TIMED_OUT,
    ETCD_STOPPED,
    ETCD_CORRUPT,
    ETCD_USER_EMPTY,
    ETCD_USER_EXISTS,
    ETCD_USER_NOT_FOUND,
    ETCD_ROLE_EMPTY,
    ETCD_ROLE_EXISTS,
    ETCD_ROLE_NOT_FOUND,
    ETCD_ROLE_NOT_GRANTED,
    ETCD_PERMISSION_NOT_GIVEN,
    ETCD_PERMISSION_NOT_GRANTED,
    ETCD_PERMISSION_DENIED,
    ETCD_NO_ROOT_USER,
    ETCD_NO_ROOT_ROLE,
    ETCD_AUTH_FAILED,
    ETCD_AUTH_NOT_ENABLED,
    ETCD_INVALID_TOKEN,
    ETCD_INVALID_AUTH_MANAGEMENT,
    ETCD_AUTH_REVISION_OLD,
    ETCD_NO_PASSWORD_USER,
    ETCD_MALFORMED,
    ETCD_RESULT_TOO_LARGE,
    ETCD_CONTROL_TOO_LARGE,
    ETCD_REFUSED, /* the result goes on with the reason */
    ETCD_NUL_IN_STRING,
};

struct etcd_status {
    enum grpc_code code;
    const char *message; /* clients match it exactly */
};

struct etcd_status etcd_status_of(enum etcd_error error);
