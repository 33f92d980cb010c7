/* What relayed calls teach: whose the source's tokens are, which revisions came through a proxy,
 * and whether the copy would have given the same answers. */
#include <openssl/sha.h>

#include "base/memory.h"
#include "base/random.h"
#include "etcd/legacy/legacy.h"

enum {
    TOKENS_MAX = 100000
};

struct known_token {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint64_t used_ms;
    int64_t auth_revision; /* ours, when the source last took it */
    struct slice user;
};

static struct slice digest_of(const void *token)
{
    return slice_of(((const struct known_token *)token)->digest, SHA256_DIGEST_LENGTH);
}

void etcd_learning_init(struct etcd_legacy *e, uint64_t seed)
{
    map_init(&e->tokens, digest_of, seed);
}

static void forget_tokens_unused_since(struct etcd_legacy *e, uint64_t since_ms)
{
    struct map kept;
    map_init(&kept, digest_of, e->tokens.seed);
    struct known_token *t;
    map_for_each (t, &e->tokens) {
        if (t->used_ms >= since_ms)
            map_add(&kept, t);
        else
            free(t);
    }
    map_fini(&e->tokens);
    e->tokens = kept;
}

void etcd_learning_fini(struct etcd_legacy *e)
{
    forget_tokens_unused_since(e, UINT64_MAX);
    buf_fini(&e->sample_request);
    buf_fini(&e->sample_response);
}

/* ---- Tokens ---- */

/* `user` has NULL data unless it has just been issued. */
static void note_token(struct etcd_legacy *e, struct slice token, struct slice user)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    struct known_token *t =
        map_get(&e->tokens, slice_of(SHA256(token.data, token.len, digest), sizeof digest));
    if (!t && user.data && e->tokens.count < TOKENS_MAX) {
        t = xmalloc(sizeof *t + user.len);
        memcpy(t->digest, digest, sizeof digest);
        slice_copy(t + 1, user);
        t->user = slice_of(t + 1, user.len);
        map_add(&e->tokens, t);
    }
    if (t) {
        t->used_ms = legacy_now_ms(&e->legacy);
        t->auth_revision = etcd_control_of(e->server)->auth_revision;
    }
}

/* Only those that the source has taken since the seed, so none that a new password has voided. */
void etcd_write_census(struct legacy *l, struct buf *out)
{
    struct etcd_legacy *e = etcd_legacy_of(l);
    uint64_t ttl_s = e->server->config->token_ttl_s;
    uint64_t now_ms = legacy_now_ms(l);
    int64_t expires_s = l->loop->scheduler.wall_ms(&l->loop->scheduler) / 1000 + (int64_t)ttl_s;
    forget_tokens_unused_since(e, now_ms - MIN(now_ms, ttl_s * 1000));
    const struct known_token *t;
    map_for_each (t, &e->tokens)
        if (l->mode == RELAY_HOLDING &&
            t->auth_revision == etcd_control_of(e->server)->auth_revision)
            etcd_token_encode(
                out, &(struct etcd_token){digest_of(t), t->user, t->auth_revision, expires_s});
}

static int compare_tokens(const void *left, const void *right)
{
    return slice_compare(((const struct etcd_token *)left)->digest,
                         ((const struct etcd_token *)right)->digest);
}

void etcd_write_flip(struct legacy *l, const struct slice *censuses, size_t count,
                     struct buf *effects)
{
    struct etcd_control control = *etcd_control_of(etcd_legacy_of(l)->server);
    struct etcd_token *tokens = xcalloc(TOKENS_MAX, sizeof *tokens);
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        for (struct jute_reader in = jute_reader_of(censuses[i], NULL);
             found < TOKENS_MAX && etcd_token_decode(&in, &tokens[found]);)
            found++;
    qsort(tokens, found, sizeof *tokens, compare_tokens);
    control.tokens.items = tokens;
    control.tokens.count = (int32_t)found;
    jute_write_long(effects, l->mirror.revision);
    jute_write_byte(effects, ETCD_ITEM_CONTROL);
    size_t start = jute_begin_buffer(effects);
    etcd_control_encode(effects, &control);
    jute_end_buffer(effects, start);
    free(tokens);
}

/* ---- Samples ---- */

static bool agrees(const struct etcd_kv *kv, const Etcdserverpb__RangeRequest *request,
                   const Etcdserverpb__RangeResponse *theirs, int64_t revision)
{
    for (size_t i = 0; i < theirs->n_kvs; i++) {
        const Etcdserverpb__KeyValue *k = theirs->kvs[i];
        const struct kv_version *v = kv_get(kv, protobuf_slice(k->key), revision);
        if (!slice_equal(protobuf_slice(k->key), SLICE(ETCD_REVERSE_MARKER)) &&
            (!v || v->mod_revision != k->mod_revision || v->version != k->version ||
             (!request->keys_only && !slice_equal(kv_value_of(v), protobuf_slice(k->value)))))
            return false;
    }
    bool filters = request->min_mod_revision || request->max_mod_revision ||
                   request->min_create_revision || request->max_create_revision;
    return request->range_end.len || filters || theirs->count ||
           !kv_get(kv, protobuf_slice(request->key), revision);
}

/* At the revision that it was read at, once the copy has that. */
static void compare_sample(struct etcd_legacy *e)
{
    const struct etcd_kv *kv = e->server->kv;
    if (!e->sample_response.len ||
        etcd_header_field(buf_slice(&e->sample_response), FIELD_HEADER_REVISION) > kv->revision)
        return;
    struct arena memory = {0};
    const Etcdserverpb__RangeRequest *request =
        protobuf_decode(ETCD_TYPE(range_request), buf_slice(&e->sample_request), &memory);
    const Etcdserverpb__RangeResponse *theirs =
        protobuf_decode(ETCD_TYPE(range_response), buf_slice(&e->sample_response), &memory);
    int64_t revision = !request || !theirs || !theirs->header ? 0
                       : request->revision > 0                ? request->revision
                                                              : theirs->header->revision;
    if (revision > MAX(kv->compact_revision, 0)) {
        bool same = agrees(kv, request, theirs, revision);
        struct buf *news = same ? NULL : legacy_news(&e->legacy);
        e->legacy.samples++;
        e->legacy.sample_mismatches += !same;
        if (news)
            jute_write_byte(news, ETCD_NEWS_MISMATCH);
    }
    arena_fini(&memory);
    buf_fini(&e->sample_response);
}

static void sample(struct etcd_legacy *e, struct slice request, struct slice response)
{
    compare_sample(e);
    if (e->sample_response.len || random_below(&e->server->random, LEGACY_SAMPLED_ONE_IN))
        return;
    buf_set(&e->sample_request, request);
    buf_set(&e->sample_response, response);
}

void etcd_learn(struct etcd_legacy *e, const struct etcd_method *method, struct slice token,
                struct slice request, struct slice response)
{
    bool writes = method->command == ETCD_COMMAND_PUT || method->command == ETCD_COMMAND_TXN;
    bool changes_auth = method->response == ETCD_TYPE(done) && strstr(method->rpc.path, ".Auth/");
    struct buf *news = writes || changes_auth ? legacy_news(&e->legacy) : NULL;
    if (news)
        jute_write_byte(news, writes ? ETCD_NEWS_WRITE : ETCD_NEWS_AUTH);
    if (news && writes)
        jute_write_long(news, etcd_header_field(response, FIELD_HEADER_REVISION));
    if (method->request == ETCD_TYPE(authenticate_request))
        note_token(e, etcd_field_of(response, FIELD_AUTHENTICATE_TOKEN).bytes,
                   etcd_field_of(request, FIELD_AUTHENTICATE_NAME).bytes);
    else if (token.len)
        note_token(e, token, (struct slice){0});
    if (method->request == ETCD_TYPE(range_request) && e->legacy.sampling)
        sample(e, request, response);
}
