#include "store/embedded/filter.h"

#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

static uint32_t fingerprint_of(const char *key, size_t len)
{
    return htole32((uint32_t)XXH3_64bits(key, len));
}

static char *create(void *state, const char *const *keys, const size_t *lens, int count,
                    size_t *filter_len)
{
    (void)state;
    uint32_t *fingerprints = xcalloc((size_t)count, sizeof *fingerprints);
    for (int i = 0; i < count; i++)
        fingerprints[i] = fingerprint_of(keys[i], lens[i]);
    *filter_len = (size_t)count * sizeof *fingerprints;
    return (char *)fingerprints;
}

static uint8_t may_match(void *state, const char *key, size_t len, const char *filter,
                         size_t filter_len)
{
    (void)state;
    uint32_t wanted = fingerprint_of(key, len);
    for (size_t at = 0; at + sizeof wanted <= filter_len; at += sizeof wanted)
        if (memcmp(filter + at, &wanted, sizeof wanted) == 0)
            return 1;
    return 0;
}

/* It is stored in each table: a filter that changes needs another name. */
static const char *name(void *state)
{
    (void)state;
    return "oxbridge.xxh3-32";
}

static void destroy(void *state)
{
    (void)state;
}

leveldb_filterpolicy_t *filter_new(void)
{
    return leveldb_filterpolicy_create(NULL, destroy, create, may_match, name);
}
