/* Secured sources: who the clients are that the source serves, and whether we would know them. */
#pragma once

#include "etcd/legacy/legacy.h"

void etcd_logins_init(struct etcd_legacy *e, uint64_t seed);
void etcd_logins_fini(struct etcd_legacy *e);
void etcd_logins_write(struct legacy *l, struct buf *report);

/* Appends one header, in the place of a token, with which the source takes a client that has
 * neither a token nor a certificate for nobody, and not for the user that our certificate names. */
void etcd_login_disown(const struct etcd_legacy *e, const struct http_exchange *client,
                       struct http_header *metadata, size_t *count);
/* The source has answered a client's call. */
void etcd_login_served(struct etcd_legacy *e, const struct http_exchange *client,
                       const struct etcd_method *method, struct slice response);
/* It has given this token for that user's password. */
void etcd_login_by_password(struct etcd_legacy *e, struct slice user, struct slice token);
