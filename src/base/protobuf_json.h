/* Protobuf's JSON form, driven by descriptors, for messages of integers, booleans, enums, strings,
 * bytes and other messages. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/protobuf.h"

/* Appends the encoded message. Fields go by their own names or in camelCase; null and unknown ones
 * are ignored. Fails with ST_INVALID and a message that names the field. */
enum status protobuf_from_json(const ProtobufCMessageDescriptor *type, json_t *object,
                               struct buf *out, struct error *err);

/* Shows the fields that are encoded, by their own names, with 64-bit integers as strings. */
json_t *protobuf_to_json(const ProtobufCMessageDescriptor *type, struct slice encoded);
