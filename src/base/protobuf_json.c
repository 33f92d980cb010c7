#include "base/protobuf_json.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"

static bool is_camel_case_of(const char *camel, const char *name)
{
    for (bool upper = false; *name; upper = *name++ == '_')
        if (*name != '_' && *camel++ != (upper ? toupper(*name) : *name))
            return false;
    return !*camel;
}

static const ProtobufCFieldDescriptor *field_named(const ProtobufCMessageDescriptor *type,
                                                   const char *name)
{
    for (unsigned i = 0; i < type->n_fields; i++)
        if (strcmp(name, type->fields[i].name) == 0 || is_camel_case_of(name, type->fields[i].name))
            return &type->fields[i];
    return NULL;
}

static struct slice text_of(const json_t *string)
{
    return slice_of(json_string_value(string), json_string_length(string));
}

static bool to_integer(const json_t *value, bool is_signed, uint64_t *number)
{
    if (json_is_integer(value)) {
        *number = (uint64_t)json_integer_value(value);
        return is_signed || json_integer_value(value) >= 0;
    }
    if (json_is_real(value)) { /* such as 30.0 or 1e3 */
        double real = json_real_value(value);
        *number = real > (is_signed ? -0x1p53 : -1) && real < 0x1p53 ? (uint64_t)(int64_t)real : 0;
        return (double)(int64_t)*number == real;
    }
    struct slice digits = text_of(value);
    bool negative = is_signed && slice_starts_with(digits, SLICE("-"));
    if (!text_to_u64(slice_skip(digits, negative), number) ||
        (is_signed && *number > (uint64_t)INT64_MAX + negative))
        return false;
    *number = negative ? -*number : *number;
    return true;
}

static bool write_varint_field(const ProtobufCFieldDescriptor *field, const json_t *value,
                               struct buf *out)
{
    uint64_t number = json_is_true(value);
    if (field->type == PROTOBUF_C_TYPE_ENUM && json_is_string(value)) {
        const ProtobufCEnumValue *named = protobuf_c_enum_descriptor_get_value_by_name(
            field->descriptor, json_string_value(value));
        if (!named)
            return true; /* unknown, like an unknown field */
        number = (uint64_t)named->value;
    } else if (field->type == PROTOBUF_C_TYPE_BOOL
                   ? !json_is_boolean(value)
                   : !to_integer(value, field->type != PROTOBUF_C_TYPE_UINT64, &number)) {
        return false;
    }
    protobuf_write_tag(out, field->id, PROTOBUF_C_WIRE_TYPE_VARINT);
    protobuf_write_varint(out, number);
    return true;
}

static enum status write_field(const ProtobufCFieldDescriptor *field, json_t *value,
                               struct buf *out, struct error *err)
{
    bool valid = json_is_string(value);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_BYTES) {
        size_t start = protobuf_begin_message(out, field->id);
        if (field->type == PROTOBUF_C_TYPE_BYTES)
            valid = valid && text_from_base64(out, text_of(value));
        else if ((valid = json_is_object(value)) &&
                 protobuf_from_json(field->descriptor, value, out, err) != ST_OK)
            return err->status;
        protobuf_end_message(out, start);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        protobuf_write_item(out, field->id, text_of(value));
    } else {
        valid = write_varint_field(field, value, out);
    }
    if (valid)
        return ST_OK;
    return error_set(err, ST_INVALID, "invalid value for field %s%s", field->name,
                     field->type == PROTOBUF_C_TYPE_BYTES ? ": it must be a string in base64" : "");
}

enum status protobuf_from_json(const ProtobufCMessageDescriptor *type, json_t *object,
                               struct buf *out, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, ST_INVALID, "a request must be a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        const ProtobufCFieldDescriptor *field = field_named(type, name);
        if (!field || json_is_null(value))
            continue;
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (repeated && !json_is_array(value))
            return error_set(err, ST_INVALID, "invalid value for field %s: it must be an array",
                             field->name);
        for (size_t i = 0; i < (repeated ? json_array_size(value) : 1); i++)
            if (write_field(field, repeated ? json_array_get(value, i) : value, out, err) != ST_OK)
                return err->status;
    }
    return ST_OK;
}

static json_t *base64_of(struct slice bytes)
{
    struct buf text = {0};
    text_to_base64(&text, bytes, false);
    json_t *string = json_stringn_nocheck((const char *)text.data, text.len);
    buf_fini(&text);
    return string;
}

static json_t *value_of(const ProtobufCFieldDescriptor *field, const struct protobuf_field *found)
{
    const ProtobufCEnumValue *named;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return protobuf_to_json(field->descriptor, found->bytes);
    case PROTOBUF_C_TYPE_BYTES:
        return base64_of(found->bytes);
    case PROTOBUF_C_TYPE_STRING:
        return text_to_json(found->bytes);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(found->value);
    case PROTOBUF_C_TYPE_INT64:
        return json_sprintf("%" PRId64, (int64_t)found->value);
    case PROTOBUF_C_TYPE_UINT64:
        return json_sprintf("%" PRIu64, found->value);
    case PROTOBUF_C_TYPE_ENUM:
        named = protobuf_c_enum_descriptor_get_value(field->descriptor, (int)found->value);
        return named ? json_string(named->name) : json_integer((json_int_t)found->value);
    default:
        return json_integer((json_int_t)found->value);
    }
}

json_t *protobuf_to_json(const ProtobufCMessageDescriptor *type, struct slice encoded)
{
    json_t *object = json_object();
    struct protobuf_field found;
    while (protobuf_read_field(&encoded, &found)) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, found.number);
        if (!field)
            continue;
        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            json_object_set_new(object, field->name, value_of(field, &found));
            continue;
        }
        if (!json_object_get(object, field->name))
            json_object_set_new(object, field->name, json_array());
        json_array_append_new(json_object_get(object, field->name), value_of(field, &found));
    }
    return object;
}
