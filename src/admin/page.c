#include "admin/page.h"

/* Trusted Types with no policy leave the script no way to turn text into markup. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

const struct page_file *page_find(struct slice path)
{
    if (!slice_starts_with(path, SLICE("/")))
        return NULL;
    struct slice name = path.len == 1 ? SLICE("index.html") : slice_skip(path, 1);
    for (const struct page_file *file = page_files; file->name; file++)
        if (slice_equal(name, slice_of_string(file->name)))
            return file;
    return NULL;
}

static const char *type_of(const struct page_file *file)
{
    const char *suffix = strrchr(file->name, '.');
    return strcmp(suffix, ".html") == 0  ? "text/html; charset=utf-8"
           : strcmp(suffix, ".css") == 0 ? "text/css; charset=utf-8"
           : strcmp(suffix, ".svg") == 0 ? "image/svg+xml"
                                         : "text/javascript; charset=utf-8";
}

void page_serve(struct http_exchange *e, const struct page_file *file)
{
    const struct http_header headers[] = {
        {SLICE("content-type"), slice_of_string(type_of(file))},
        {SLICE("content-security-policy"), SLICE(POLICY)},
        {SLICE("x-content-type-options"), SLICE("nosniff")},
        {SLICE("cache-control"), SLICE("no-cache")}, /* an upgrade changes them all */
    };
    struct http_header *kept =
        memcpy(arena_alloc(&e->memory, sizeof headers), headers, sizeof headers);
    buf_append(&e->out, slice_of(file->bytes, file->len));
    http_respond(e, 200, kept, ARRAY_LEN(headers), true);
    http_release(e);
}
