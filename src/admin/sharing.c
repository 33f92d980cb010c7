/* /shared. GET lists a keyspace's prefixes. POST takes {"prefix", "shared", "partition_key"}, and
 * answers in the same way once the change is journalled. Either takes ?keyspace=NAME. */
#include <jansson.h>

#include "admin/admin.h"

enum {
    BODY_BYTES_MAX = 64 * KIB
};

struct sharing_request {
    struct errand errand;
    struct proposal proposal;
    struct admin *admin;
    struct host *host;
    struct http_exchange *exchange;
    struct arena memory; /* the host's, while it has the request */
    bool changes;
    struct shared_prefix wanted;
    int status;
    json_t *answer;
};

static void reply(struct http_exchange *e, int status, json_t *answer)
{
    char *text = json_dumps(answer, JSON_COMPACT);
    buf_printf(&e->out, "%s\n", text ? text : "{}");
    free(text);
    json_decref(answer);
    http_reply(e, status, "application/json");
}

static json_t *problem(struct slice why)
{
    return json_pack("{so?}", "error", json_stringn((const char *)why.data, why.len));
}

static void came_back(struct errand *errand)
{
    struct sharing_request *r = CONTAINER_OF(errand, struct sharing_request, errand);
    arena_fini(&r->memory);
    reply(r->exchange, r->status, r->answer);
}

static json_t *list_prefixes(const struct host *h)
{
    static const char *const states[] = {"private", "joining", "shared", "leaving"};
    json_t *list = json_array();
    size_t count;
    const struct shared_prefix *prefixes = keyspace_prefixes(h->keyspace, &count);
    for (const struct shared_prefix *p = prefixes; count--; p++)
        json_array_append_new(
            list, json_pack("{ss# ss# ss}", "prefix", (const char *)p->prefix.data,
                            (int)p->prefix.len, "partition_key",
                            p->partition_key.len ? (const char *)p->partition_key.data : "",
                            (int)p->partition_key.len, "state", states[p->state]));
    return json_pack("{ss so}", "keyspace", h->config.name, "prefixes", list);
}

static void decided(struct proposal *p, enum status status, struct slice refusal)
{
    struct sharing_request *r = CONTAINER_OF(p, struct sharing_request, proposal);
    r->status = status != ST_OK ? 503 : refusal.len ? 409 : 200;
    r->answer = status != ST_OK
                    ? problem(SLICE("the keyspace cannot take the request now: try again"))
                : refusal.len ? problem(refusal)
                              : list_prefixes(r->host);
    courier_send(r->admin->courier, &r->errand, came_back);
}

static void visit(struct errand *errand)
{
    struct sharing_request *r = CONTAINER_OF(errand, struct sharing_request, errand);
    struct keyspace *ks = r->host->keyspace;
    bool serving = ks && keyspace_serving(ks);
    r->proposal.done = decided;
    if (serving && r->changes)
        keyspace_share(ks, &r->wanted, &r->memory, &r->proposal);
    else
        decided(&r->proposal, serving ? ST_OK : ST_UNAVAILABLE, (struct slice){0});
}

static bool parse(struct sharing_request *r, struct slice body)
{
    json_t *object = json_loadb((const char *)body.data, body.len, 0, NULL);
    const char *prefix;
    const char *partition_key = "";
    int shared;
    bool valid = object && json_unpack(object, "{ss sb s?s !}", "prefix", &prefix, "shared",
                                       &shared, "partition_key", &partition_key) == 0;
    if (valid)
        r->wanted = (struct shared_prefix){arena_dup(&r->memory, slice_of_string(prefix)),
                                           arena_dup(&r->memory, slice_of_string(partition_key)),
                                           shared ? SHARING_SHARED : SHARING_PRIVATE};
    json_decref(object);
    return valid;
}

static void received(struct http_exchange *e)
{
    struct sharing_request *r = e->owner;
    if (e->body.len <= BODY_BYTES_MAX && !e->body_ended)
        return;
    if (r->changes && (!e->body_ended || !parse(r, buf_slice(&e->body)))) {
        reply(e, 400,
              problem(SLICE(
                  "send {\"prefix\": TEXT, \"shared\": BOOLEAN}, and perhaps \"partition_key\"")));
        return;
    }
    e->handler = &http_unheeding;
    courier_send(&r->host->courier, &r->errand, visit);
}

static void aborted(struct http_exchange *e, const struct error *why)
{
    (void)why;
    http_release(e);
}

static struct host *named_host(const struct admin *a, struct http_exchange *e)
{
    struct slice query = e->query;
    struct slice name;
    bool named = http_query_next(&query, "keyspace", &name);
    for (size_t i = 0; i < a->host_count; i++)
        if (named ? slice_equal(name, slice_of_string(a->hosts[i]->config.name))
                  : a->host_count == 1)
            return a->hosts[i];
    struct buf why = {0};
    buf_printf(&why, "name one of the keyspaces:");
    for (size_t i = 0; i < a->host_count; i++)
        buf_printf(&why, " %s", a->hosts[i]->config.name);
    reply(e, named ? 404 : 400, problem(buf_slice(&why)));
    buf_fini(&why);
    return NULL;
}

void admin_serve_sharing(struct admin *a, struct http_exchange *e)
{
    static const struct http_handler handler = {.received = received, .aborted = aborted};
    bool changes = slice_equal(e->method, SLICE("POST"));
    /* A web page cannot send this type to another origin without asking first. */
    if (changes ? !slice_starts_with(http_header(e, "content-type"), SLICE("application/json"))
                : !slice_equal(e->method, SLICE("GET"))) {
        reply(e, changes ? 415 : 405,
              problem(SLICE("use GET, or POST with the content type application/json")));
        return;
    }
    struct host *host = named_host(a, e);
    if (!host)
        return;
    struct sharing_request *r = arena_alloc(&e->memory, sizeof *r);
    *r = (struct sharing_request){.admin = a, .host = host, .exchange = e, .changes = changes};
    e->handler = &handler;
    e->owner = r;
}
