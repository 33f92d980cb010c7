/* Between bytes and jansson, whose strings must be UTF-8. Each json_t returned is a new reference.
 */
#pragma once

#include <jansson.h>

#include "base/buf.h"

/* Unchanged, but for U+FFFD in place of what is not UTF-8. For messages, which may have been cut.
 */
json_t *text_to_json(struct slice bytes);
/* As text_show has it, so that different bytes stay different. For names and keys. */
json_t *text_show_json(struct slice bytes);

/* Takes `value`. Appends it without spaces, or nothing if it is NULL. */
void buf_append_json(struct buf *out, json_t *value);
