/* Builds each tree from its leaves up. A list of rows is jute buffers, key and value in turn; a
 * child's value is its page id. Like etcd, it stores no freelist. */
#include "base/jute.h"
#include "etcd/files/bolt.h"

enum {
    LEAF_ROWS_MIN = 4,
    PAGE_ROOM = BOLT_PAGE_BYTES - sizeof(struct bolt_page),
};

static void add_row(struct buf *rows, struct slice key, struct slice value)
{
    jute_write_buffer(rows, key);
    jute_write_buffer(rows, value.len ? value : SLICE(""));
}

static uint8_t *add_pages(struct buf *file, size_t count)
{
    return memset(buf_extend(file, count * BOLT_PAGE_BYTES), 0, count * BOLT_PAGE_BYTES);
}

/* Takes `count` rows, whose elements, keys and values need `bytes`, and lists the page as a child.
 */
static void write_page(struct bolt_writer *w, uint16_t kind, uint32_t row_flags,
                       struct jute_reader *rows, size_t count, size_t bytes)
{
    size_t pages = (sizeof(struct bolt_page) + bytes + BOLT_PAGE_BYTES - 1) / BOLT_PAGE_BYTES;
    struct bolt_page page = {w->file->len / BOLT_PAGE_BYTES, kind, (uint16_t)count,
                             (uint32_t)pages - 1};
    struct jute_reader first = *rows;
    add_row(&w->children, jute_read_buffer(&first), slice_of(&page.id, sizeof page.id));

    uint8_t *element =
        (uint8_t *)memcpy(add_pages(w->file, pages), &page, sizeof page) + sizeof page;
    uint8_t *free_space = element + count * BOLT_ELEMENT_BYTES;
    for (size_t i = 0; i < count; i++, element += BOLT_ELEMENT_BYTES) {
        struct slice key = jute_read_buffer(rows);
        struct slice value = jute_read_buffer(rows);
        uint32_t position = (uint32_t)(free_space - element);
        slice_copy(free_space, key);
        free_space += key.len;
        if (kind == BOLT_BRANCH) {
            struct bolt_branch_element branch = {position, (uint32_t)key.len, 0};
            slice_copy(&branch.child, value);
            memcpy(element, &branch, sizeof branch);
            continue;
        }
        struct bolt_leaf_element leaf = {row_flags, position, (uint32_t)key.len,
                                         (uint32_t)value.len};
        memcpy(element, &leaf, sizeof leaf);
        slice_copy(free_space, value);
        free_space += value.len;
    }
}

static void write_leaf(struct bolt_writer *w, uint32_t row_flags)
{
    struct jute_reader rows = jute_reader_of(buf_slice(&w->rows), NULL);
    write_page(w, BOLT_LEAF, row_flags, &rows, w->row_count, w->row_bytes);
    w->rows.len = w->row_count = w->row_bytes = 0;
}

static size_t take_child(struct jute_reader *children)
{
    size_t bytes = BOLT_ELEMENT_BYTES + jute_read_buffer(children).len;
    jute_read_buffer(children);
    return bytes;
}

static bool is_one_child(struct slice children)
{
    struct jute_reader in = jute_reader_of(children, NULL);
    take_child(&in);
    return !in.failed && !in.rest.len;
}

/* bbolt asserts that a branch has two children or more. */
static void write_branch(struct bolt_writer *w, struct jute_reader *children)
{
    size_t count = 0;
    size_t bytes = 0;
    for (struct jute_reader ahead = *children; ahead.rest.len; count++) {
        size_t more = take_child(&ahead);
        if (count >= 2 && bytes + more > PAGE_ROOM && ahead.rest.len)
            break;
        bytes += more;
    }
    write_page(w, BOLT_BRANCH, 0, children, count, bytes);
}

static struct bolt_bucket finish_tree(struct bolt_writer *w, uint32_t row_flags)
{
    write_leaf(w, row_flags);
    while (!is_one_child(buf_slice(&w->children))) {
        struct buf level = {0};
        buf_swap(&level, &w->children);
        for (struct jute_reader in = jute_reader_of(buf_slice(&level), NULL); in.rest.len;)
            write_branch(w, &in);
        buf_fini(&level);
    }
    struct bolt_bucket bucket = {0};
    slice_copy(&bucket.root,
               slice_skip(buf_slice(&w->children), w->children.len - sizeof bucket.root));
    w->children.len = 0;
    return bucket;
}

void bolt_begin(struct bolt_writer *w, struct buf *file)
{
    *w = (struct bolt_writer){.file = file};
    add_pages(file, 2);
}

void bolt_put(struct bolt_writer *w, struct slice key, struct slice value)
{
    size_t bytes = BOLT_ELEMENT_BYTES + key.len + value.len;
    /* A few large rows share their overflow pages, and so waste less of the last. */
    if (w->row_count >= LEAF_ROWS_MIN && w->row_bytes + bytes > PAGE_ROOM)
        write_leaf(w, 0);
    add_row(&w->rows, key, value);
    w->row_count++;
    w->row_bytes += bytes;
}

void bolt_end_bucket(struct bolt_writer *w, const char *name)
{
    struct bolt_bucket bucket = finish_tree(w, 0);
    add_row(&w->buckets, slice_of_string(name), slice_of(&bucket, sizeof bucket));
}

/* The buckets fit one leaf. */
void bolt_end(struct bolt_writer *w)
{
    for (struct jute_reader in = jute_reader_of(buf_slice(&w->buckets), NULL); in.rest.len;) {
        struct slice name = jute_read_buffer(&in);
        bolt_put(w, name, jute_read_buffer(&in));
    }
    struct bolt_meta meta = {.magic = BOLT_MAGIC,
                             .version = BOLT_VERSION,
                             .page_bytes = BOLT_PAGE_BYTES,
                             .buckets = finish_tree(w, BOLT_ELEMENT_IS_BUCKET),
                             .freelist = UINT64_MAX};
    meta.page_count = w->file->len / BOLT_PAGE_BYTES;
    for (uint64_t id = 0; id < 2; id++) {
        struct bolt_page page = {.id = id, .flags = BOLT_META};
        meta.transaction = id;
        meta.checksum = bolt_checksum(&meta);
        memcpy(w->file->data + id * BOLT_PAGE_BYTES, &page, sizeof page);
        memcpy(w->file->data + id * BOLT_PAGE_BYTES + sizeof page, &meta, sizeof meta);
    }
    buf_fini(&w->rows);
    buf_fini(&w->children);
    buf_fini(&w->buckets);
}
