#include "store/open.h"

#include "base/memory.h"
#include "store/embedded/embedded.h"

struct store_source {
    struct embedded *embedded;
};

struct store_source *store_source_open(const struct store_options *options, struct error *err)
{
    if (!options->address[0] || strstr(options->address, "://")) {
        error_set(err, ST_INVALID, "store \"%s\" is not a directory", options->address);
        return NULL;
    }
    struct embedded *embedded =
        embedded_open(options->address, (uint32_t)options->shards, options->sorting, err);
    if (!embedded)
        return NULL;
    struct store_source *source = xcalloc(1, sizeof *source);
    source->embedded = embedded;
    return source;
}

void store_source_close(struct store_source *source)
{
    embedded_close(source->embedded);
    free(source);
}

void store_connect(struct store_source *source, struct loop *loop, struct store **store,
                   void (*connected)(void *context, const struct error *failure), void *context)
{
    *store = embedded_connect(source->embedded, loop);
    connected(context, NULL);
}
