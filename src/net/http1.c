/* The HTTP/1.1 server: one exchange at a time, the next request waiting unread. */
#include <http_parser.h>

#include "base/memory.h"
#include "net/http_internal.h"

enum {
    WAITING_BYTES_MAX = 64 * KIB
};

struct http1 {
    http_parser parser;
    struct http_exchange *current;
    struct buf target, name, value;
    bool in_value;
    bool keep_alive;
    bool draining;
    bool chunked;
    bool request_done;
};

static struct http1 *state_of(const struct http_peer *p)
{
    return p->state;
}

static int on_begin(http_parser *parser)
{
    struct http_peer *p = parser->data;
    struct http1 *h = state_of(p);
    if (!timer_running(&p->timer))
        timer_start(&p->timer, HTTP_GREETING_MS);
    h->current = http_exchange_new(p);
    h->target.len = 0;
    h->request_done = false;
    return 0;
}

static int on_target(http_parser *parser, const char *bytes, size_t len)
{
    buf_append(&state_of(parser->data)->target, slice_of(bytes, len));
    return 0;
}

static bool end_header(struct http1 *h)
{
    if (!h->in_value)
        return true;
    bool added = !h->current ||
                 http_exchange_add_header(h->current, buf_slice(&h->name), buf_slice(&h->value));
    h->name.len = h->value.len = 0;
    h->in_value = false;
    return added;
}

static int on_name(http_parser *parser, const char *bytes, size_t len)
{
    struct http1 *h = state_of(parser->data);
    bool added = end_header(h);
    buf_append(&h->name, slice_of(bytes, len));
    return added ? 0 : -1;
}

static int on_value(http_parser *parser, const char *bytes, size_t len)
{
    struct http1 *h = state_of(parser->data);
    h->in_value = true;
    buf_append(&h->value, slice_of(bytes, len));
    return 0;
}

static int on_headers(http_parser *parser)
{
    struct http_peer *p = parser->data;
    struct http1 *h = state_of(p);
    struct http_exchange *e = h->current;
    if (!end_header(h))
        return -1;
    timer_stop(&p->timer);
    parser->upgrade = 0; /* h2c, which is ignored */
    h->keep_alive = http_should_keep_alive(parser) && !h->draining;
    e->method = slice_of_string(http_method_str((enum http_method)parser->method));
    if (http_header(e, "expect").len) {
        buf_append(&p->connection->out, SLICE("HTTP/1.1 100 Continue\r\n\r\n"));
        connection_send(p->connection);
    }
    http_exchange_announce(e, arena_dup(&e->memory, buf_slice(&h->target)));
    return 0;
}

static int on_body(http_parser *parser, const char *bytes, size_t len)
{
    struct http_exchange *e = state_of(parser->data)->current;
    if (e) {
        buf_append(&e->body, slice_of(bytes, len));
        http_exchange_received(e);
    }
    return 0;
}

static int on_complete(http_parser *parser)
{
    struct http1 *h = state_of(parser->data);
    end_header(h); /* a trailer */
    h->request_done = true;
    if (h->current) {
        h->current->body_ended = true;
        http_exchange_received(h->current);
    }
    http_parser_pause(parser, 1);
    return 0;
}

static bool must_wait(const struct http_peer *p)
{
    const struct http1 *h = state_of(p);
    return h->request_done &&
           (h->current || connection_unsent_bytes(p->connection) > WAITING_BYTES_MAX);
}

static size_t received(struct connection *c, struct slice bytes)
{
    static const http_parser_settings settings = {.on_message_begin = on_begin,
                                                  .on_url = on_target,
                                                  .on_header_field = on_name,
                                                  .on_header_value = on_value,
                                                  .on_headers_complete = on_headers,
                                                  .on_body = on_body,
                                                  .on_message_complete = on_complete};
    struct http_peer *p = c->owner;
    http_parser *parser = &state_of(p)->parser;
    size_t used = 0;
    while (used < bytes.len && p->why.status == ST_OK) {
        if (must_wait(p)) {
            connection_pause(c, true);
            break;
        }
        http_parser_pause(parser, 0);
        used += http_parser_execute(parser, &settings, (const char *)bytes.data + used,
                                    bytes.len - used);
        enum http_errno failure = HTTP_PARSER_ERRNO(parser);
        if (failure == HPE_OK || failure == HPE_PAUSED)
            continue;
        if (!state_of(p)->current || !state_of(p)->current->began)
            buf_printf(&c->out,
                       "HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\n"
                       "connection: close\r\n\r\n%s\n",
                       http_errno_description(failure));
        http_peer_end(p, http_errno_description(failure));
    }
    return used;
}

static void drained(struct connection *c)
{
    struct http_exchange *e = state_of(c->owner)->current;
    if (e && e->announced)
        http_exchange_drained(e);
    else
        connection_pause(c, false);
}

static void send_output(struct http_exchange *e)
{
    struct connection *c = e->peer->connection;
    bool chunked = state_of(e->peer)->chunked;
    if (e->out.len && chunked)
        buf_printf(&c->out, "%zx\r\n", e->out.len);
    if (!slice_equal(e->method, SLICE("HEAD")))
        buf_append(&c->out, buf_slice(&e->out));
    if (e->out.len && chunked)
        buf_append(&c->out, SLICE("\r\n"));
    if (e->ended && chunked)
        buf_append(&c->out, SLICE("0\r\n\r\n"));
    buf_clear(&e->out, WAITING_BYTES_MAX);
    connection_send(c);
}

static void respond(struct http_exchange *e, int status, const struct http_header *headers,
                    size_t count)
{
    struct http1 *h = state_of(e->peer);
    struct buf *out = &e->peer->connection->out;
    buf_printf(out, "HTTP/1.1 %d %s\r\n", status, http_status_str((enum http_status)status));
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "%.*s: %.*s\r\n", SLICE_ARG(headers[i].name), SLICE_ARG(headers[i].value));
    h->chunked = !e->ended && h->parser.http_minor > 0 && !slice_equal(e->method, SLICE("HEAD"));
    h->keep_alive &= e->ended || h->chunked;
    if (e->ended)
        buf_printf(out, "content-length: %zu\r\n", e->out.len);
    else if (h->chunked)
        buf_append(out, SLICE("transfer-encoding: chunked\r\n"));
    buf_printf(out, "connection: %s\r\n\r\n", h->keep_alive ? "keep-alive" : "close");
    send_output(e);
}

static void pause_changed(struct http_exchange *e)
{
    connection_pause(e->peer->connection, e->paused);
}

static void released(struct http_exchange *e)
{
    struct http_peer *p = e->peer;
    state_of(p)->current = NULL;
    if (!e->ended || !state_of(p)->keep_alive)
        http_peer_end(p, "the response is over");
    connection_pause(p->connection, false);
    http_exchange_detach(e, NULL);
}

static void drain(struct http_peer *p)
{
    struct http1 *h = state_of(p);
    h->draining = true;
    h->keep_alive = false;
    if (!h->current)
        http_peer_end(p, "the server is closing");
}

static void farewell(struct http_peer *p)
{
    (void)p; /* closing says it all */
}

static void fini(struct http_peer *p)
{
    struct http1 *h = state_of(p);
    buf_fini(&h->target);
    buf_fini(&h->name);
    buf_fini(&h->value);
    free(h);
}

void http1_adopt(struct http_peer *p)
{
    static const struct connection_ops connection_ops = {
        .received = received, .drained = drained, .lost = http_peer_lost};
    static const struct http_version version = {respond, send_output, pause_changed, released,
                                                drain,   farewell,    fini};
    struct http1 *h = p->state = xcalloc(1, sizeof *h);
    http_parser_init(&h->parser, HTTP_REQUEST);
    h->parser.data = p;
    p->version = &version;
    p->connection->ops = &connection_ops;
}
