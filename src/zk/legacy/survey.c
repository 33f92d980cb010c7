/* Each second, asks every member `srvr` and `cons`. A session bypasses the proxies if it is
 * connected or owns an ephemeral in two surveys in a row, and no relay has had it lately. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "zk/legacy/legacy.h"

enum {
    SURVEY_MS = 1000,
    ANSWER_BYTES_MAX = 64 * MIB,
    CONNECTED_GRACE_MS = 3000,
    /* A relayed client that has crashed leaves its ephemerals until its session expires. */
    OWNER_GRACE_MS = 300000,
};

enum word {
    WORD_SRVR,
    WORD_CONS,
    WORDS
};

struct question {
    struct zk_survey *survey;
    struct connection *connection;
    enum word word;
    struct buf answer;
};

struct zk_survey {
    struct zk_legacy *z;
    struct timer timer;
    struct question questions[LEGACY_MEMBERS_MAX][WORDS];
    unsigned major, minor;
    bool is_ensemble;
    uint64_t count;
    size_t members_listing; /* in the last survey */
    struct map relayed;     /* sessions, each with when it was last in a census */
    struct map strangers;   /* sessions, each with how many surveys in a row have found it */
    size_t bypassing;
    char example[128];
};

static void take_version(struct zk_survey *s, const char *answer)
{
    struct mirror_status *status = &s->z->legacy.mirror;
    const char *version = strstr(answer, "Zookeeper version: ");
    const char *nodes = strstr(answer, "Node count: ");
    if (!version || !nodes)
        return;
    version += strlen("Zookeeper version: ");
    char *end;
    unsigned major = (unsigned)strtoul(version, &end, 10);
    unsigned minor = *end ? (unsigned)strtoul(end + 1, NULL, 10) : 0;
    s->is_ensemble = !strstr(answer, "Mode: standalone");
    status->source_keys = strtoull(nodes + strlen("Node count: "), NULL, 10);
    if (s->major && !zk_survey_at_least(s->z, major, minor + 1))
        return; /* in the middle of an upgrade, the oldest member decides */
    s->major = major;
    s->minor = minor;
    snprintf(status->version, sizeof status->version, "%.*s", (int)strspn(version, "0123456789."),
             version);
    if (!zk_survey_at_least(s->z, 3, 4))
        legacy_note_trouble(&s->z->legacy, "it is release %s, and a migration needs 3.4 or later",
                            status->version);
}

static size_t received(struct connection *connection, struct slice bytes)
{
    struct question *q = connection->owner;
    if (q->answer.len < ANSWER_BYTES_MAX)
        buf_append(&q->answer, bytes);
    return bytes.len;
}

static void ended(struct connection *connection, const struct error *why)
{
    (void)why;
    struct question *q = connection->owner;
    q->connection = NULL;
    *buf_reserve(&q->answer, 1) = '\0';
    if (q->word == WORD_SRVR)
        take_version(q->survey, (const char *)q->answer.data);
}

static void drop_question(struct question *q)
{
    if (q->connection)
        connection_close(q->connection);
    q->connection = NULL;
    buf_fini(&q->answer);
}

static void suspect(struct zk_survey *s, struct map *found, int64_t session, uint64_t grace_ms,
                    struct slice where)
{
    struct slice id = key_notes_key(&session);
    const struct key_note *relayed = map_get(&s->relayed, id);
    if (session == zk_mirror_session(s->z) || map_get(found, id) ||
        (relayed && legacy_now_ms(&s->z->legacy) < (uint64_t)relayed->number + grace_ms))
        return;
    key_notes_hold(found, id);
    if (map_get(&s->strangers, id) && !s->bypassing++)
        snprintf(s->example, sizeof s->example, "session 0x%" PRIx64 " %.*s", session,
                 SLICE_ARG(where));
}

static void take_connections(struct zk_survey *s, struct map *found, struct slice answer)
{
    s->members_listing += slice_starts_with(answer, SLICE(" /"));
    while (answer.len) {
        struct slice line = text_split(&answer, '\n');
        const char *sid = memmem(line.data, line.len, "sid=0x", strlen("sid=0x"));
        if (sid)
            suspect(s, found, (int64_t)strtoull(sid + strlen("sid=0x"), NULL, 16),
                    CONNECTED_GRACE_MS,
                    text_trim(slice_of(line.data, strcspn((const char *)line.data, "(\n"))));
    }
}

static void conclude(struct zk_survey *s)
{
    struct legacy *l = &s->z->legacy;
    struct map found;
    key_notes_init(&found, s->relayed.seed);
    s->bypassing = s->members_listing = 0;
    for (size_t i = 0; i < l->options->member_count; i++)
        if (!s->questions[i][WORD_CONS].connection)
            take_connections(s, &found, buf_slice(&s->questions[i][WORD_CONS].answer));
    const struct zk_session *owner;
    map_for_each (owner, &s->z->server->tree->sessions)
        suspect(s, &found, owner->id, OWNER_GRACE_MS, SLICE("with an ephemeral"));
    key_notes_fini(&s->strangers);
    s->strangers = found;
    key_notes_forget_below(&s->relayed, (int64_t)legacy_now_ms(l) - OWNER_GRACE_MS);
}

static void survey(struct timer *timer)
{
    static const struct connection_ops ops = {.received = received, .lost = ended};
    struct zk_survey *s = CONTAINER_OF(timer, struct zk_survey, timer);
    struct legacy *l = &s->z->legacy;
    timer_start(timer, SURVEY_MS);
    if (s->count++)
        conclude(s);
    if (s->count > 2 && !s->major && l->trouble.status == ST_OK)
        legacy_note_trouble(l, "no member answers srvr, which 4lw.commands.whitelist must allow");
    for (size_t i = 0; i < l->options->member_count; i++) {
        for (enum word word = 0; word < WORDS; word++) {
            struct question *q = &s->questions[i][word];
            drop_question(q);
            *q = (struct question){.survey = s, .word = word};
            q->connection = connection_open(l->loop, &l->options->members[i].address,
                                            legacy_tls_for(l, i), &ops, q);
            buf_append(&q->connection->out, word == WORD_SRVR ? SLICE("srvr") : SLICE("cons"));
            connection_send(q->connection);
        }
    }
}

void zk_survey_start(struct zk_legacy *z)
{
    struct zk_survey *s = z->survey = xcalloc(1, sizeof *s);
    s->z = z;
    key_notes_init(&s->relayed, z->kinds.seed);
    key_notes_init(&s->strangers, z->kinds.seed);
    timer_init(&s->timer, &z->legacy.loop->scheduler, survey);
    timer_start(&s->timer, 0);
}

void zk_survey_stop(struct zk_legacy *z)
{
    struct zk_survey *s = z->survey;
    for (size_t i = 0; i < LEGACY_MEMBERS_MAX; i++)
        for (enum word word = 0; word < WORDS; word++)
            drop_question(&s->questions[i][word]);
    timer_stop(&s->timer);
    key_notes_fini(&s->relayed);
    key_notes_fini(&s->strangers);
    free(s);
    z->survey = NULL;
}

bool zk_survey_at_least(const struct zk_legacy *z, unsigned major, unsigned minor)
{
    const struct zk_survey *s = z->survey;
    return s->major > major || (s->major == major && s->minor >= minor);
}

bool zk_survey_ready(const struct zk_legacy *z)
{
    return z->survey->count > 2;
}

void zk_survey_take_census(struct zk_legacy *z, struct slice census)
{
    struct zk_session_item item;
    for (struct jute_reader in = jute_reader_of(census, NULL); zk_session_item_decode(&in, &item);)
        if (item.attachment)
            key_notes_hold(&z->survey->relayed, key_notes_key(&item.id))->number =
                (int64_t)legacy_now_ms(&z->legacy);
}

void zk_survey_examine(const struct zk_legacy *z, struct findings *f)
{
    const struct zk_survey *s = z->survey;
    if (s->bypassing)
        findings_add(f, f->ignore_bypass ? &f->warnings : &f->blockers,
                     "%s and %zu more bypass the proxies: point them here, or give --ignore-bypass",
                     s->example, s->bypassing - 1);
    if (s->is_ensemble && !zk_survey_at_least(z, 3, 5))
        findings_add(f, &f->warnings,
                     "ZooKeeper 3.4 does not list its members: a client of one that --zk-source "
                     "leaves out shows only if it owns an ephemeral");
    if (zk_survey_ready(z) && s->members_listing < z->legacy.options->member_count)
        findings_add(f, &f->warnings,
                     "only %zu of %zu members answer `cons`; on the others, a client that bypasses "
                     "the proxies shows only if it owns an ephemeral",
                     s->members_listing, z->legacy.options->member_count);
}
