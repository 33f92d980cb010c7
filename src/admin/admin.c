/* The admin port's routes. */
#include "admin/page.h"
#include "admin/survey.h"

struct route {
    const char *path;
    bool guarded;
    /* One of these. */
    const struct survey_kind *survey;
    void (*visit)(struct admin_request *);
};

static const struct route routes[] = {
    {"/readyz", false, &survey_readiness, NULL},       {"/metrics", false, &survey_metrics, NULL},
    {"/status", true, &survey_status, NULL},           {"/shared", true, NULL, admin_visit_sharing},
    {"/migration", true, NULL, admin_visit_migration}, {"/advice", true, NULL, admin_visit_advice},
};

static const struct route *route_of(struct slice path)
{
    for (size_t i = 0; i < ARRAY_LEN(routes); i++)
        if (slice_equal(path, slice_of_string(routes[i].path)))
            return &routes[i];
    return NULL;
}

static void answer_not_found(struct http_exchange *e)
{
    buf_printf(&e->out, "no such page: try /");
    for (size_t i = 0; i < ARRAY_LEN(routes); i++)
        buf_printf(&e->out, "%s %s", i + 1 < ARRAY_LEN(routes) ? "," : " or", routes[i].path);
    buf_printf(&e->out, "\n");
    http_reply(e, 404, ADMIN_TEXT);
}

static void requested(void *admin, struct http_exchange *e)
{
    const struct route *route = route_of(e->path);
    const struct page_file *file = page_find(e->path);
    if (route && route->guarded && !admin_admits(admin, e))
        return;
    if (!route && !file) {
        answer_not_found(e);
    } else if (route && route->visit) {
        admin_serve_keyspace(admin, e, route->visit);
    } else if (!slice_equal(e->method, SLICE("GET")) && !slice_equal(e->method, SLICE("HEAD"))) {
        buf_printf(&e->out, "use GET\n");
        http_reply(e, 405, ADMIN_TEXT);
    } else if (route) {
        survey_start(admin, e, route->survey);
    } else {
        page_serve(e, file);
    }
}

enum status admin_listen(struct admin *a, struct loop *loop, const struct address *address,
                         struct error *err)
{
    a->on_loopback = admin_is_loopback(address->host);
    a->server = http_server_open(loop, address, a->tls, requested, a, err);
    if (!a->server)
        return err->status;
    http_server_prefer(a->server);
    return ST_OK;
}
