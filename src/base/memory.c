#include "base/memory.h"

#include <string.h>

#include "base/log.h"
#include "base/util.h"

static void *checked(void *memory)
{
    if (!memory) {
        log_error("out of memory");
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return checked(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), size));
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

void *array_reserve(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (items && count <= *capacity)
        return items;
    *capacity = MAX(MAX(count, 4), *capacity * 2);
    return checked(reallocarray(items, *capacity, item_size));
}
