#include "admin/admin.h"

#define TEXT "text/plain; charset=utf-8"

/* A request that visits every keyspace's thread before it is answered. */
struct survey {
    struct admin *admin;
    struct http_exchange *exchange;
    void (*answer)(const struct survey *);
    struct sample *samples;
    size_t waiting;
    size_t count; /* of the samples, once all are in */
};

struct visit {
    struct errand errand;
    struct survey *survey;
    struct host *host;
    struct sample *sample;
};

static void came_back(struct errand *errand)
{
    struct survey *survey = CONTAINER_OF(errand, struct visit, errand)->survey;
    if (--survey->waiting)
        return;
    for (size_t i = 0; i < survey->admin->host_count; i++)
        if (!survey->samples[i].given_way)
            survey->samples[survey->count++] = survey->samples[i];
    survey->answer(survey);
}

static void take_sample(struct errand *errand)
{
    struct visit *visit = CONTAINER_OF(errand, struct visit, errand);
    const struct keyspace *ks = visit->host->keyspace;
    visit->sample->name = visit->host->config.name;
    visit->sample->serving = host_ready(visit->host);
    visit->sample->client_count = host_client_count(visit->host);
    visit->sample->given_way = visit->host->given_way;
    if (ks) {
        visit->sample->stats = keyspace_stats(ks);
        visit->sample->phase = migration_phase_of(visit->host->migration);
    }
    courier_send(visit->survey->admin->courier, errand, came_back);
}

static void start_survey(struct admin *a, struct http_exchange *e,
                         void (*answer)(const struct survey *))
{
    struct survey *survey = arena_alloc(&e->memory, sizeof *survey);
    *survey = (struct survey){
        a, e, answer, arena_calloc(&e->memory, a->host_count, sizeof(struct sample)), a->host_count,
        0};
    e->handler = &http_unheeding;
    if (!a->host_count)
        answer(survey);
    for (size_t i = 0; i < a->host_count; i++) {
        struct visit *visit = arena_alloc(&e->memory, sizeof *visit);
        *visit =
            (struct visit){.survey = survey, .host = a->hosts[i], .sample = &survey->samples[i]};
        courier_send(&a->hosts[i]->courier, &visit->errand, take_sample);
    }
}

static void answer_readiness(const struct survey *survey)
{
    struct http_exchange *e = survey->exchange;
    if (survey->admin->stopping)
        buf_printf(&e->out, "the proxy is stopping\n");
    if (survey->admin->host_count && !survey->count)
        buf_printf(&e->out, "no keyspace is left to serve\n");
    for (size_t i = 0; i < survey->count; i++)
        if (!survey->samples[i].serving)
            buf_printf(&e->out, "keyspace %s is not serving\n", survey->samples[i].name);
    bool ready = !e->out.len;
    if (ready)
        buf_printf(&e->out, "ok\n");
    http_reply(e, ready ? 200 : 503, TEXT);
}

static void answer_metrics(const struct survey *survey)
{
    admin_write_metrics(&survey->exchange->out, survey->samples, survey->count);
    http_reply(survey->exchange, 200, "text/plain; version=0.0.4; charset=utf-8");
}

static void requested(void *admin, struct http_exchange *e)
{
    bool readiness = slice_equal(e->path, SLICE("/readyz"));
    void (*visit)(struct admin_request *) =
        slice_equal(e->path, SLICE("/shared"))      ? admin_visit_sharing
        : slice_equal(e->path, SLICE("/migration")) ? admin_visit_migration
        : slice_equal(e->path, SLICE("/advice"))    ? admin_visit_advice
                                                    : NULL;
    if (visit) {
        if (admin_admits(admin, e))
            admin_serve_keyspace(admin, e, visit);
    } else if (!readiness && !slice_equal(e->path, SLICE("/metrics"))) {
        buf_printf(&e->out,
                   "no such page: try /readyz, /metrics, /shared, /migration or /advice\n");
        http_reply(e, 404, TEXT);
    } else if (!slice_equal(e->method, SLICE("GET")) && !slice_equal(e->method, SLICE("HEAD"))) {
        buf_printf(&e->out, "use GET\n");
        http_reply(e, 405, TEXT);
    } else {
        start_survey(admin, e, readiness ? answer_readiness : answer_metrics);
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
