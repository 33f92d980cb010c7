/* `oxbridge share` and `unshare`: ask a running proxy, and wait until the change is complete. */
#include <jansson.h>

#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "commands.h"
#include "net/http.h"

enum {
    POLL_MS = 50
};

struct options {
    const char *admin;
    const char *keyspace;
    const char *partition_key;
    uint64_t timeout_s;
};

#define AT(member) offsetof(struct options, member)

static const struct setting settings[] = {
    {"admin", SETTING_TEXT, AT(admin), "ADDR", "the admin port of any of the keyspace's proxies",
     "127.0.0.1:7180", 0, 0},
    {"keyspace", SETTING_TEXT, AT(keyspace), "NAME", "needed if that proxy has several", NULL, 0,
     0},
    {"partition-key", SETTING_TEXT, AT(partition_key), "KEY",
     "that native clients use for the prefix", NULL, 0, 0},
    {"timeout", SETTING_NUMBER, AT(timeout_s), "SECONDS", "how long to wait for it", "600", 1,
     86400},
    {0},
};

struct asking {
    struct loop loop;
    struct http_client client;
    struct timer poll, deadline;
    const char *path;
    const char *prefix;
    bool sharing;
    bool over;
    struct error outcome;
};

void command_share_help(void)
{
    puts("usage: oxbridge share|unshare PREFIX [FLAG]...\n\n"
         "Under a shared prefix native Oxia clients write too, and the record is the authority.\n");
    settings_print_help(settings, stdout);
}

static void finish(struct asking *e, const char *failure)
{
    if (failure && !e->over)
        error_set(&e->outcome, ST_UNAVAILABLE, "%s", failure);
    e->over = true;
    loop_stop(&e->loop);
}

static bool is_complete(const struct asking *e, json_t *answer)
{
    const char *state = "private";
    size_t index;
    json_t *item;
    json_array_foreach (json_object_get(answer, "prefixes"), index, item) {
        const char *prefix;
        const char *its_state;
        if (json_unpack(item, "{ss ss}", "prefix", &prefix, "state", &its_state) == 0 &&
            strcmp(prefix, e->prefix) == 0)
            state = its_state;
    }
    return strcmp(state, e->sharing ? "shared" : "private") == 0;
}

static void answered(struct http_exchange *x)
{
    struct asking *e = x->owner;
    if (!x->body_ended)
        return;
    json_t *answer = json_loadb((const char *)x->body.data, x->body.len, 0, NULL);
    const char *refusal = json_string_value(json_object_get(answer, "error"));
    if (refusal || !json_object_get(answer, "prefixes"))
        finish(e, refusal ? refusal : "that is not an oxbridge admin port");
    else if (is_complete(e, answer))
        finish(e, NULL);
    else
        timer_start(&e->poll, POLL_MS);
    json_decref(answer);
    http_release(x);
}

static void aborted(struct http_exchange *x, const struct error *why)
{
    finish(x->owner, why->message);
    http_release(x);
}

static void ask(struct asking *e, const char *body)
{
    static const struct http_handler handler = {.received = answered, .aborted = aborted};
    static const struct http_header type = {SLICE_INIT("content-type"),
                                            SLICE_INIT("application/json")};
    struct http_exchange *x =
        http_client_request(&e->client, body ? "POST" : "GET", e->path, &type, body != NULL);
    x->handler = &handler;
    x->owner = e;
    buf_append(&x->out, slice_of_string(body ? body : ""));
    http_end(x, NULL, 0);
}

static void poll_again(struct timer *timer)
{
    ask(CONTAINER_OF(timer, struct asking, poll), NULL);
}

static void give_up(struct timer *timer)
{
    finish(CONTAINER_OF(timer, struct asking, deadline),
           "it is not complete yet, and goes on in the background");
}

static enum status parse(struct asking *e, struct settings *s, char **arguments)
{
    while (*arguments) {
        struct assignment flag;
        if (!e->prefix && strncmp(*arguments, "--", 2) != 0)
            e->prefix = *arguments++;
        else if (settings_next_flag(&arguments, (const struct setting *[]){settings, NULL}, &flag,
                                    &e->outcome))
            return ST_INVALID;
        else if (settings_set(s, flag.name, flag.value, &e->outcome))
            return error_wrap(&e->outcome, "--%s", flag.name);
    }
    const struct options *o = s->values;
    if (!e->prefix || !text_is_utf8(slice_of_string(e->prefix)) ||
        (o->partition_key && !text_is_utf8(slice_of_string(o->partition_key))))
        return error_set(&e->outcome, ST_INVALID, "give a PREFIX, in UTF-8");
    e->path = (const char *)arena_printf(s->memory, "/shared%s%s", o->keyspace ? "?keyspace=" : "",
                                         o->keyspace ? o->keyspace : "")
                  .data;
    return address_parse(&e->client.address, slice_of_string(o->admin), &e->outcome);
}

static void carry_out(struct asking *e, const struct options *o)
{
    e->client.loop = &e->loop;
    timer_init(&e->poll, &e->loop.scheduler, poll_again);
    timer_init(&e->deadline, &e->loop.scheduler, give_up);
    timer_start(&e->deadline, o->timeout_s * 1000);
    json_t *request = json_pack("{ss sb ss*}", "prefix", e->prefix, "shared", e->sharing,
                                "partition_key", o->partition_key);
    char *body = json_dumps(request, JSON_COMPACT);
    ask(e, body);
    free(body);
    json_decref(request);
    loop_run(&e->loop);
    timer_stop(&e->poll);
    timer_stop(&e->deadline);
    http_client_disconnect(&e->client, "done");
    loop_fini(&e->loop);
}

static enum exit_status run(char **arguments, bool sharing)
{
    struct asking e = {.sharing = sharing};
    struct arena memory = {0};
    struct settings s;
    settings_init(&s, settings, sizeof(struct options), &memory);
    bool understood = parse(&e, &s, arguments) == ST_OK;
    if (understood && loop_init(&e.loop, &e.outcome) == ST_OK)
        carry_out(&e, s.values);
    if (e.outcome.status == ST_OK)
        printf("%s is %s\n", e.prefix, sharing ? "shared" : "no longer shared");
    else
        log_error("%s", e.outcome.message);
    arena_fini(&memory);
    return !understood ? EXIT_USAGE : e.outcome.status == ST_OK ? EXIT_DONE : EXIT_TROUBLE;
}

enum exit_status command_share(char **arguments)
{
    return run(arguments, true);
}

enum exit_status command_unshare(char **arguments)
{
    return run(arguments, false);
}
