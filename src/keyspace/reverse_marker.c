#include "keyspace/reverse_marker.h"

#include <inttypes.h>

#include "base/text.h"

static int64_t take_number(struct slice *text)
{
    uint64_t number;
    return text_to_u64(text_split(text, ' '), &number) && number <= INT64_MAX ? (int64_t)number : 0;
}

struct reverse_marker reverse_marker_parse(struct slice text)
{
    struct reverse_marker m = {0};
    m.flip = take_number(&text);
    m.position = take_number(&text);
    m.revision = take_number(&text);
    while (text.len) {
        struct slice word = text_split(&text, ' ');
        m.exact |= slice_equal(word, SLICE("exact"));
        m.finished |= slice_equal(word, SLICE("finished"));
        m.fenced |= slice_equal(word, SLICE("fenced"));
        m.settled |= slice_equal(word, SLICE("settled"));
    }
    return m;
}

void reverse_marker_format(const struct reverse_marker *m, struct buf *out)
{
    out->len = 0;
    buf_printf(out, "%" PRId64 " %" PRId64 " %" PRId64 "%s%s%s%s", m->flip, m->position,
               m->revision, m->exact ? " exact" : "", m->finished ? " finished" : "",
               m->fenced ? " fenced" : "", m->settled ? " settled" : "");
}

bool reverse_marker_deposes(const struct reverse_marker *m, int64_t changed, int64_t flip)
{
    return m->flip > flip || (m->fenced && changed > flip);
}
