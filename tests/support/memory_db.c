#include "support/memory_db.h"

#include "base/jute.h"
#include "base/memory.h"

struct pair {
    struct slice key, value;
};

struct leveldb_t {
    struct arena memory; /* every pair that it has ever held, so copies can share them */
    const struct pair **pairs;
    size_t count, capacity;
};

struct leveldb_iterator_t {
    const leveldb_t *db;
    size_t at;
};

struct leveldb_writebatch_t {
    struct buf changes; /* each a key and a value, which is null for a delete */
};

leveldb_t *leveldb_open(const leveldb_options_t *options, const char *name, char **errptr)
{
    (void)options, (void)name, (void)errptr;
    leveldb_t *db = xcalloc(1, sizeof *db);
    db->pairs = array_reserve(NULL, &db->capacity, 1, sizeof(struct pair *));
    return db;
}

leveldb_t *memory_db_copy(const leveldb_t *db)
{
    leveldb_t *copy = xcalloc(1, sizeof *copy);
    copy->count = db->count;
    copy->pairs = xcalloc(db->count + 1, sizeof(struct pair *));
    slice_copy(copy->pairs, slice_of(db->pairs, db->count * sizeof(struct pair *)));
    return copy;
}

void leveldb_close(leveldb_t *db)
{
    arena_fini(&db->memory);
    free(db->pairs);
    free(db);
}

static size_t first_from(const leveldb_t *db, struct slice key)
{
    size_t low = 0;
    for (size_t high = db->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (slice_compare(db->pairs[middle]->key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool holds_at(const leveldb_t *db, size_t at, struct slice key)
{
    return at < db->count && slice_equal(db->pairs[at]->key, key);
}

char *leveldb_get(leveldb_t *db, const leveldb_readoptions_t *options, const char *key,
                  size_t keylen, size_t *vallen, char **errptr)
{
    (void)options, (void)errptr;
    size_t at = first_from(db, slice_of(key, keylen));
    *vallen = 0;
    if (!holds_at(db, at, slice_of(key, keylen)))
        return NULL;
    *vallen = db->pairs[at]->value.len;
    char *value = xmalloc(*vallen + 1);
    slice_copy(value, db->pairs[at]->value);
    return value;
}

static void change(leveldb_t *db, struct slice key, struct slice value)
{
    size_t at = first_from(db, key);
    size_t after = at + holds_at(db, at, key);
    size_t kept = at + (value.data != NULL);
    db->pairs = array_reserve(db->pairs, &db->capacity, db->count + 1, sizeof(struct pair *));
    if (kept != after)
        memmove(db->pairs + kept, db->pairs + after, (db->count - after) * sizeof(struct pair *));
    db->count = db->count + kept - after;
    if (!value.data)
        return;
    struct pair *pair = arena_alloc(&db->memory, sizeof *pair);
    *pair = (struct pair){arena_dup(&db->memory, key), arena_dup(&db->memory, value)};
    db->pairs[at] = pair;
}

void leveldb_write(leveldb_t *db, const leveldb_writeoptions_t *options,
                   leveldb_writebatch_t *batch, char **errptr)
{
    (void)options, (void)errptr;
    for (struct jute_reader in = jute_reader_of(buf_slice(&batch->changes), NULL); in.rest.len;) {
        struct slice key = jute_read_buffer(&in);
        change(db, key, jute_read_buffer(&in));
    }
}

void leveldb_compact_range(leveldb_t *db, const char *start_key, size_t start_key_len,
                           const char *limit_key, size_t limit_key_len)
{
    (void)db, (void)start_key, (void)start_key_len, (void)limit_key, (void)limit_key_len;
}

/* ---- Batches ---- */

leveldb_writebatch_t *leveldb_writebatch_create(void)
{
    return xcalloc(1, sizeof(leveldb_writebatch_t));
}

void leveldb_writebatch_destroy(leveldb_writebatch_t *batch)
{
    buf_fini(&batch->changes);
    free(batch);
}

void leveldb_writebatch_clear(leveldb_writebatch_t *batch)
{
    batch->changes.len = 0;
}

void leveldb_writebatch_put(leveldb_writebatch_t *batch, const char *key, size_t klen,
                            const char *val, size_t vlen)
{
    jute_write_buffer(&batch->changes, slice_of(key, klen));
    jute_write_buffer(&batch->changes, slice_of(val, vlen));
}

void leveldb_writebatch_delete(leveldb_writebatch_t *batch, const char *key, size_t klen)
{
    leveldb_writebatch_put(batch, key, klen, NULL, 0);
}

/* ---- Iterators ---- */

leveldb_iterator_t *leveldb_create_iterator(leveldb_t *db, const leveldb_readoptions_t *options)
{
    (void)options;
    leveldb_iterator_t *i = xmalloc(sizeof *i);
    *i = (leveldb_iterator_t){db, SIZE_MAX};
    return i;
}

void leveldb_iter_destroy(leveldb_iterator_t *i)
{
    free(i);
}

uint8_t leveldb_iter_valid(const leveldb_iterator_t *i)
{
    return i->at < i->db->count;
}

void leveldb_iter_seek(leveldb_iterator_t *i, const char *k, size_t klen)
{
    i->at = first_from(i->db, slice_of(k, klen));
}

void leveldb_iter_seek_to_last(leveldb_iterator_t *i)
{
    i->at = i->db->count - 1;
}

void leveldb_iter_next(leveldb_iterator_t *i)
{
    i->at++;
}

void leveldb_iter_prev(leveldb_iterator_t *i)
{
    i->at--;
}

const char *leveldb_iter_key(const leveldb_iterator_t *i, size_t *klen)
{
    *klen = i->db->pairs[i->at]->key.len;
    return (const char *)i->db->pairs[i->at]->key.data;
}

const char *leveldb_iter_value(const leveldb_iterator_t *i, size_t *vlen)
{
    *vlen = i->db->pairs[i->at]->value.len;
    return (const char *)i->db->pairs[i->at]->value.data;
}

void leveldb_iter_get_error(const leveldb_iterator_t *i, char **errptr)
{
    (void)i, (void)errptr;
}
