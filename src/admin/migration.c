/* /migration and /advice, which any proxy passes on to the sequencer. */
#include "admin/admin.h"
#include "base/text.h"

enum {
    DEADLINE_MS = 2000,
    DEADLINE_MS_MAX = 600000
};

static void decided(struct proposal *p, enum status status, struct slice result)
{
    struct admin_request *r = CONTAINER_OF(p, struct admin_request, proposal);
    json_t *answer = status == ST_OK && result.len
                         ? json_loadb((const char *)result.data, result.len, 0, NULL)
                         : NULL;
    if (answer)
        admin_answer(r, json_object_get(answer, "error") ? 409 : 200, answer);
    else
        admin_answer_unavailable(r);
}

static void give(struct admin_request *r, const struct migration_order *order)
{
    r->proposal.done = decided;
    migration_give_order(r->host->migration, order, &r->memory, &r->proposal);
}

static bool parse(json_t *body, struct migration_order *order, struct buf *argument)
{
    static const char *const actions[] = {"status",  "start",    "seed",   "abort",
                                          "cutover", "rollback", "finish", "forget"};
    const char *action;
    const char *seed = "";
    const char *proxy = "";
    json_int_t deadline_ms = DEADLINE_MS;
    int ignore_bypass = false;
    if (json_unpack(body, "{ss s?I s?b s?s s?s !}", "action", &action, "deadline_ms", &deadline_ms,
                    "ignore_bypass", &ignore_bypass, "seed", &seed, "proxy", &proxy) != 0 ||
        deadline_ms < 1 || deadline_ms > DEADLINE_MS_MAX ||
        !text_from_base64(argument, slice_of_string(seed)))
        return false;
    buf_append(argument, slice_of_string(proxy));
    *order = (struct migration_order){0, deadline_ms, ignore_bypass, buf_slice(argument)};
    while (order->action < ARRAY_LEN(actions) && strcmp(action, actions[order->action]) != 0)
        order->action++;
    return order->action < ARRAY_LEN(actions) && argument->len <= MIGRATION_SEED_BYTES_MAX;
}

void admin_visit_migration(struct admin_request *r)
{
    struct migration_order order = {.action = MIGRATION_STATUS};
    struct buf argument = {0};
    if (!r->body || parse(r->body, &order, &argument))
        give(r, &order);
    else
        admin_answer(r, 400,
                     admin_problem(SLICE(
                         "send {\"action\": start, seed, abort, cutover, rollback, finish or "
                         "forget}, and perhaps \"deadline_ms\" (1 to 600000), \"ignore_bypass\", "
                         "\"seed\" (up to 32 MiB, in base64) or \"proxy\"")));
    buf_fini(&argument);
}

void admin_visit_advice(struct admin_request *r)
{
    give(r, &(struct migration_order){.action = MIGRATION_ADVISE});
}
