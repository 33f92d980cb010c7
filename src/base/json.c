#include "base/json.h"

#include <unistr.h>

#include "base/text.h"

enum {
    CODE_POINT_BYTES_MAX = 4
};

static json_t *take_string(struct buf *text)
{
    json_t *string = json_stringn(text->len ? (const char *)text->data : "", text->len);
    buf_fini(text);
    return string;
}

json_t *text_to_json(struct slice bytes)
{
    struct buf text = {0};
    while (bytes.len) {
        ucs4_t c;
        bytes = slice_skip(bytes, (size_t)u8_mbtouc(&c, bytes.data, bytes.len));
        uint8_t *end = buf_reserve(&text, CODE_POINT_BYTES_MAX);
        text.len += (size_t)u8_uctomb(end, c, CODE_POINT_BYTES_MAX);
    }
    return take_string(&text);
}

json_t *text_show_json(struct slice bytes)
{
    struct buf text = {0};
    text_show(&text, bytes);
    return take_string(&text);
}

static int append_piece(const char *piece, size_t len, void *out)
{
    buf_append(out, slice_of(piece, len));
    return 0;
}

void buf_append_json(struct buf *out, json_t *value)
{
    json_dump_callback(value, append_piece, out, JSON_COMPACT);
    json_decref(value);
}
