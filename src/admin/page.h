/* The status page's files, which the build takes from page/. They hold no data, so anyone may
 * have them. */
#pragma once

#include "net/http.h"

struct page_file {
    const char *name;
    const unsigned char *bytes;
    size_t len;
};

/* Generated. The last has no name. */
extern const struct page_file page_files[];

/* NULL if there is none at this path. */
const struct page_file *page_find(struct slice path);
void page_serve(struct http_exchange *e, const struct page_file *file);
