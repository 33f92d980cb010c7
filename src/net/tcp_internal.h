/* Between connection.c and the two ways in which a connection begins. */
#pragma once

#include "net/tcp.h"

struct connection *connection_new(struct loop *loop);
void connection_established(struct connection *c);
void connection_lose(struct connection *c, const struct error *why);

/* The connection is being closed while it connects. The dial then closes the socket. */
void dial_abandon(struct dial *dial);
void connection_close_socket(struct connection *c);
