/* Pages have no checksums, so every length and link is checked, and so is the order of the keys. */
#include <inttypes.h>

#include "etcd/files/bolt.h"

enum {
    DEPTH_MAX = 64,
    PAGE_BYTES_MIN = 512,
    PAGE_BYTES_MAX = 16 * MIB,
};

struct walk {
    const struct bolt *bolt;
    bolt_row_fn row;
    void *context;
    struct slice last_key;
    uint64_t pages_left; /* so that a loop ends */
    struct error *err;
};

static bool read_meta(struct slice file, size_t offset, struct bolt_meta *meta)
{
    if (file.len < offset + sizeof(struct bolt_page) + sizeof *meta)
        return false;
    memcpy(meta, file.data + offset + sizeof(struct bolt_page), sizeof *meta);
    return meta->magic == BOLT_MAGIC && meta->checksum == bolt_checksum(meta) &&
           meta->page_bytes >= PAGE_BYTES_MIN && (!offset || offset == meta->page_bytes);
}

enum status bolt_open(struct bolt *b, struct slice file, struct error *err)
{
    struct bolt_meta first = {0};
    struct bolt_meta second = {0};
    bool has_first = read_meta(file, 0, &first);
    bool has_second = false;
    for (size_t offset = PAGE_BYTES_MIN; !has_second && offset <= PAGE_BYTES_MAX; offset *= 2)
        has_second = read_meta(file, offset, &second);
    if (!has_first && !has_second)
        return first.magic == BOLT_MAGIC
                   ? error_set(err, ST_CORRUPT, "offset 0: neither meta page's checksum matches")
                   : error_set(err, ST_INVALID, "offset 0: %s",
                               file.len ? "it is not an etcd snapshot or database"
                                        : "the file is empty");
    bool second_wins = has_second && (!has_first || second.transaction > first.transaction);
    *b = (struct bolt){file, second_wins ? second : first, !has_first || !has_second};
    if (b->meta.version != BOLT_VERSION)
        return error_set(err, ST_BAD_FORMAT, "offset 0: its format version is %u, not %d",
                         b->meta.version, BOLT_VERSION);
    if (b->meta.page_count > file.len / b->meta.page_bytes)
        return error_set(err, ST_CORRUPT,
                         "offset %zu: the file is truncated: it should have %" PRIu64
                         " pages of %u bytes",
                         file.len, b->meta.page_count, b->meta.page_bytes);
    return ST_OK;
}

static enum status corrupt(const struct walk *w, const uint8_t *at, const char *cause)
{
    return error_set(w->err, ST_CORRUPT, "offset %td: %s", at - w->bolt->file.data, cause);
}

/* `element` runs to the end of its page. */
static enum status visit_row(struct walk *w, struct slice element)
{
    struct bolt_leaf_element e;
    memcpy(&e, element.data, sizeof e);
    if ((uint64_t)e.position + e.key_len + e.value_len > element.len)
        return corrupt(w, element.data, "a row runs past its page, so the file is corrupt");
    struct slice key = slice_of(element.data + e.position, e.key_len);
    if (slice_compare(key, w->last_key) <= 0)
        return corrupt(w, key.data, "the keys are out of order, so the file is corrupt");
    w->last_key = key;
    if (w->row(w->context, key, slice_of(key.data + key.len, e.value_len), w->err) != ST_OK)
        return error_wrap(w->err, "offset %td", key.data - w->bolt->file.data);
    return ST_OK;
}

static enum status walk_page(struct walk *w, uint64_t id, const uint8_t *link, unsigned depth);

static enum status walk_elements(struct walk *w, struct slice bytes, unsigned depth)
{
    struct bolt_page page = {0};
    slice_copy(&page, slice_of(bytes.data, MIN(bytes.len, sizeof page)));
    if (sizeof page + (size_t)page.count * BOLT_ELEMENT_BYTES > bytes.len ||
        (page.flags != BOLT_LEAF && page.flags != BOLT_BRANCH))
        return corrupt(w, bytes.data, "a page is corrupt");
    for (size_t i = 0; i < page.count; i++) {
        struct slice element = slice_skip(bytes, sizeof page + i * BOLT_ELEMENT_BYTES);
        struct bolt_branch_element branch;
        memcpy(&branch, element.data, sizeof branch);
        if (page.flags == BOLT_LEAF ? visit_row(w, element)
                                    : walk_page(w, branch.child, element.data, depth + 1))
            return w->err->status;
    }
    return ST_OK;
}

static enum status walk_page(struct walk *w, uint64_t id, const uint8_t *link, unsigned depth)
{
    const struct bolt_meta *meta = &w->bolt->meta;
    if (id < 2 || id >= meta->page_count || depth > DEPTH_MAX || !w->pages_left--)
        return corrupt(w, link, "a link to a page is corrupt");
    const uint8_t *start = w->bolt->file.data + id * meta->page_bytes;
    struct bolt_page page;
    memcpy(&page, start, sizeof page);
    if (page.id != id || page.overflow >= meta->page_count - id)
        return corrupt(w, start, "a page is corrupt");
    return walk_elements(w, slice_of(start, ((size_t)page.overflow + 1) * meta->page_bytes), depth);
}

struct lookup {
    struct slice name, value;
};

static enum status find_bucket(void *lookup, struct slice key, struct slice value,
                               struct error *err)
{
    (void)err;
    struct lookup *l = lookup;
    if (slice_equal(key, l->name))
        l->value = value;
    return ST_OK;
}

enum status bolt_each(const struct bolt *b, const char *bucket, bolt_row_fn row, void *context,
                      struct error *err)
{
    struct lookup found = {.name = slice_of_string(bucket)};
    struct walk w = {b, find_bucket, &found, {0}, b->meta.page_count, err};
    if (walk_page(&w, b->meta.buckets.root, b->file.data, 0) != ST_OK)
        return err->status;
    if (!found.value.data)
        return error_set(err, ST_NOT_FOUND, "offset 0: it has no bucket \"%s\"", bucket);

    struct bolt_bucket header;
    if (found.value.len < sizeof header)
        return corrupt(&w, found.value.data, "a bucket is corrupt");
    memcpy(&header, found.value.data, sizeof header);
    w = (struct walk){b, row, context, {0}, b->meta.page_count, err};
    return header.root ? walk_page(&w, header.root, found.value.data, 0)
                       : walk_elements(&w, slice_skip(found.value, sizeof header), 0);
}
