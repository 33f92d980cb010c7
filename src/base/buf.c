#include "base/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"

enum {
    LEAST_CAPACITY = 64
};

void buf_fini(struct buf *b)
{
    free(b->data);
    *b = (struct buf){0};
}

void buf_clear(struct buf *b, size_t keep_bytes)
{
    if (b->capacity > keep_bytes)
        buf_fini(b);
    b->len = 0;
}

uint8_t *buf_reserve(struct buf *b, size_t extra)
{
    b->data = array_reserve(b->data, &b->capacity, MAX(b->len + extra, LEAST_CAPACITY), 1);
    return b->data + b->len;
}

void buf_consume(struct buf *b, size_t count)
{
    assert(count <= b->len);
    b->len -= count;
    if (b->len && count)
        memmove(b->data, b->data + count, b->len);
}

void buf_printf(struct buf *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    assert(len >= 0);

    char *end = (char *)buf_reserve(b, (size_t)len + 1);
    va_start(arguments, format);
    vsnprintf(end, (size_t)len + 1, format, arguments);
    va_end(arguments);
    b->len += (size_t)len;
}
