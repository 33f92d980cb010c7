/* Logs a connection of our own in at a ZooKeeper, once its handshake has been answered. */
#pragma once

#include "net/tcp.h"
#include "zk/server/jaas.h"

/* Any of the first four may be NULL. It must outlive its logins. */
struct zk_credentials {
    const char *user, *password;      /* a digest */
    const struct jaas *client;        /* SASL */
    const struct jaas *server;        /* which has the principal to ask Kerberos for */
    struct zk_source_login *fetching; /* the one that is doing so */
};

/* Takes over the connection's callbacks, and sets `*slot`, until the login ends. On success it
 * gives them back and calls `done`, perhaps at once. A failure closes the connection, and comes to
 * its owner as a loss. */
void zk_source_login_start(struct zk_source_login **slot, struct zk_credentials *credentials,
                           const char *host, struct connection *connection,
                           void (*done)(struct connection *));
/* Gives the connection back, if a login is under way. */
void zk_source_login_cancel(struct zk_source_login **slot);
/* After the last has been cancelled. */
void zk_credentials_fini(struct zk_credentials *credentials);
