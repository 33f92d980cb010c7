/* Finds the keyspace among the store's claims, or adds it. They are one record, changed by CAS, so
 * that two new keyspaces cannot both take the same keys. */
#include "base/memory.h"
#include "base/random.h"
#include "keyspace/core.h"

enum {
    SECRET_BYTES = 32
};

struct claim {
    struct keyspace *ks; /* NULL once abandoned */
    struct store_read read;
    struct store_get get;
    struct store_write write;
    struct store_put put;
    struct buf value;
};

void claim_abandon(struct keyspace *ks)
{
    if (ks->claim)
        ks->claim->ks = NULL;
    ks->claim = NULL;
}

static void claim_free(struct claim *c)
{
    if (c->ks)
        c->ks->claim = NULL;
    arena_fini(&c->read.request.memory);
    arena_fini(&c->write.request.memory);
    buf_fini(&c->value);
    free(c);
}

/* False, with the claim freed, if it cannot go on. */
static bool came_back(struct claim *c, const struct store_request *request)
{
    if (c->ks && request->error.status == ST_OK)
        return true;
    struct keyspace *ks = c->ks;
    if (ks && request->error.status == ST_NO_SPACE)
        keyspace_fail(ks, &request->error);
    else if (ks && keyspace_survives(ks, &request->error))
        keyspace_retry_later(ks);
    claim_free(c);
    return false;
}

static void written(struct store_write *write)
{
    struct claim *c = CONTAINER_OF(write, struct claim, write);
    if (came_back(c, &write->request))
        store_read(c->ks->store, &c->read);
}

static struct slice wanted_prefix(struct claim *c, const struct keyspace_claim_vector *claims)
{
    const struct keyspace_config *config = &c->ks->config;
    if (config->prefix)
        return slice_of_string(config->prefix);
    return claims->count ? arena_printf(&c->read.request.memory, "/%s", config->name) : SLICE("");
}

static void add_claim(struct claim *c, const struct keyspace_claim_vector *claims)
{
    struct keyspace *ks = c->ks;
    uint8_t secret[SECRET_BYTES];
    random_secret(secret, sizeof secret);
    c->value.len = 0;
    seal_begin(&c->value);
    jute_write_int(&c->value, claims->count + 1);
    for (int32_t i = 0; i < claims->count; i++)
        keyspace_claim_encode(&c->value, &claims->items[i]);
    keyspace_claim_encode(
        &c->value, &(struct keyspace_claim){.name = slice_of_string(ks->config.name),
                                            .protocol = slice_of_string(ks->model->ops->protocol),
                                            .prefix = wanted_prefix(c, claims),
                                            .id = (int64_t)(random_next(&ks->random) >> 1) | 1,
                                            .secret = slice_of(secret, sizeof secret)});
    seal_end(&c->value, FORMAT_FIRST);
    c->put =
        (struct store_put){.key = LAYOUT_CLAIMS_KEY,
                           .value = buf_slice(&c->value),
                           .conditional = true,
                           .expected_version = c->get.status == ST_OK ? c->get.record.version.id
                                                                      : STORE_VERSION_ABSENT};
    store_write(ks->store, &c->write);
}

static enum status decode_claims(struct claim *c, struct keyspace_claims *all, struct error *err)
{
    *all = (struct keyspace_claims){0};
    if (c->get.status != ST_OK)
        return ST_OK;
    struct slice contents;
    if (seal_open(c->get.record.value, FORMAT_FIRST, &contents, err) == ST_OK) {
        struct jute_reader in = jute_reader_of(contents, &c->read.request.memory);
        if (keyspace_claims_decode(&in, all) && all->claims.count >= 0)
            return ST_OK;
        error_set(err, ST_CORRUPT, "is corrupt: it cannot be read");
    }
    return error_wrap(err, "record %.*s", SLICE_ARG(LAYOUT_CLAIMS_KEY));
}

/* Leaves `*own` NULL if the keyspace is new and may be added. */
static enum status find_claim(struct claim *claim, const struct keyspace_claim_vector *claims,
                              const struct keyspace_claim **own, struct error *err)
{
    const struct keyspace *ks = claim->ks;
    struct slice prefix = wanted_prefix(claim, claims);
    const struct keyspace_claim *rival = NULL;
    for (int32_t i = 0; i < claims->count; i++) {
        const struct keyspace_claim *c = &claims->items[i];
        if (slice_equal(c->name, slice_of_string(ks->config.name)))
            *own = c;
        else if (slice_starts_with(prefix, c->prefix) || slice_starts_with(c->prefix, prefix))
            rival = c;
    }
    if (*own && !slice_equal((*own)->protocol, slice_of_string(ks->model->ops->protocol)))
        return error_set(err, ST_INVALID, "the store has it as a keyspace of protocol %.*s, not %s",
                         SLICE_ARG((*own)->protocol), ks->model->ops->protocol);
    if (!*own && ks->config.use == KEYSPACE_EXPORT)
        return error_set(err, ST_NOT_FOUND, "the store has no keyspace of that name");
    if (!*own && rival)
        return error_set(err, ST_CONFLICT,
                         "its record prefix \"%.*s\" overlaps \"%.*s\", which keyspace %.*s has "
                         "claimed in this store: give it another store%s",
                         SLICE_ARG(prefix), SLICE_ARG(rival->prefix), SLICE_ARG(rival->name),
                         rival->prefix.len ? " or prefix" : "");
    return ST_OK;
}

static void was_read(struct store_read *read)
{
    struct claim *c = CONTAINER_OF(read, struct claim, read);
    if (!came_back(c, &read->request))
        return;
    struct keyspace_claims all;
    const struct keyspace_claim *own = NULL;
    struct error err;
    if (decode_claims(c, &all, &err) || find_claim(c, &all.claims, &own, &err)) {
        keyspace_fail(c->ks, &err);
    } else if (own) {
        keyspace_claimed(c->ks, own);
    } else {
        add_claim(c, &all.claims);
        return;
    }
    claim_free(c);
}

void claim_start(struct keyspace *ks)
{
    struct claim *c = ks->claim = xcalloc(1, sizeof *c);
    uint32_t shard = store_route(ks->store, LAYOUT_CLAIMS_KEY);
    c->ks = ks;
    c->get.key = LAYOUT_CLAIMS_KEY;
    c->read = (struct store_read){
        .request.shard = shard, .gets = &c->get, .get_count = 1, .done = was_read};
    c->write = (struct store_write){
        .request.shard = shard, .puts = &c->put, .put_count = 1, .done = written};
    store_read(ks->store, &c->read);
}
