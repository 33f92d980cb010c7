#include "base/jute.h"

void *jute_read_vector(struct jute_reader *in, int32_t *count, size_t item_size,
                       size_t item_least_bytes)
{
    *count = jute_read_int(in);
    if (*count == -1 || *count == 0)
        return NULL;
    if (*count < 0 || (size_t)*count > in->rest.len / item_least_bytes) {
        *count = 0;
        in->failed = true;
        return NULL;
    }
    return arena_alloc(in->arena, (size_t)*count * item_size);
}
