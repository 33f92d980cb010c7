/* Borrowed bytes: copy them before outliving their owner. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct slice {
    const uint8_t *data; /* may be NULL when len is 0 */
    size_t len;
};

/* The first is for static initialisers. */
#define SLICE_INIT(literal)                                                                        \
    {                                                                                              \
        (const uint8_t *)("" literal), sizeof(literal) - 1                                         \
    }
#define SLICE(literal) ((struct slice)SLICE_INIT(literal))

/* For "%.*s". */
#define SLICE_ARG(s) (int)(s).len, (s).len ? (const char *)(s).data : ""

static inline struct slice slice_of(const void *data, size_t len)
{
    return (struct slice){data, len};
}

static inline struct slice slice_of_string(const char *text)
{
    return slice_of(text, strlen(text));
}

static inline struct slice slice_skip(struct slice s, size_t count)
{
    return count ? slice_of(s.data + count, s.len - count) : s;
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool slice_starts_with(struct slice s, struct slice prefix)
{
    return s.len >= prefix.len && slice_equal(slice_of(s.data, prefix.len), prefix);
}

/* Plain byte order. */
static inline int slice_compare(struct slice a, struct slice b)
{
    size_t common = a.len < b.len ? a.len : b.len;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

/* memcpy, which also takes the null slice. */
static inline void slice_copy(void *to, struct slice s)
{
    if (s.len)
        memcpy(to, s.data, s.len);
}
