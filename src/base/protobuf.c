#include "base/protobuf.h"

enum {
    TAG_WIRE_TYPE_BITS = 3,
    VARINT_BYTES_MAX = 10
};

static bool read_varint(struct slice *in, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < MIN(in->len, VARINT_BYTES_MAX); i++) {
        *value |= (uint64_t)(in->data[i] & 0x7f) << (7 * i);
        if (in->data[i] < 0x80) {
            *in = slice_skip(*in, i + 1);
            return true;
        }
    }
    return false;
}

bool protobuf_read_field(struct slice *in, struct protobuf_field *field)
{
    uint64_t tag;
    uint64_t len;
    if (!read_varint(in, &tag))
        return false;
    *field = (struct protobuf_field){.number = (uint32_t)(tag >> TAG_WIRE_TYPE_BITS)};
    switch (tag & ((1 << TAG_WIRE_TYPE_BITS) - 1)) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return read_varint(in, &field->value);
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        len = sizeof(uint64_t);
        break;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        len = sizeof(uint32_t);
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        if (!read_varint(in, &len))
            return false;
        field->bytes = slice_of(in->data, len);
        break;
    default:
        return false;
    }
    if (len > in->len)
        return false;
    *in = slice_skip(*in, len);
    return true;
}

void protobuf_end_message(struct buf *out, size_t start)
{
    size_t len = out->len - start;
    size_t extra = protobuf_varint_size(len) - 1;
    if (extra) {
        buf_extend(out, extra);
        memmove(out->data + start + extra, out->data + start, len);
    }
    protobuf_put_varint(out->data + start - 1, len);
}

static bool nests_within(const ProtobufCMessageDescriptor *type, struct slice in, size_t depth)
{
    /* A level costs at least a tag and a length, so a short message needs no look. */
    if (in.len / 2 < depth)
        return true;
    if (depth == 0)
        return false;
    while (in.len) {
        struct protobuf_field found;
        if (!protobuf_read_field(&in, &found))
            return false;
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, found.number);
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE &&
            !nests_within(field->descriptor, found.bytes, depth - 1))
            return false;
    }
    return true;
}

bool protobuf_has_nul_in_string(const ProtobufCMessageDescriptor *type, struct slice bytes)
{
    for (const ProtobufCFieldDescriptor *f = type->fields;
         type->n_fields && f != type->fields + type->n_fields; f++) {
        struct protobuf_field found;
        for (struct slice in = bytes;
             f->type == PROTOBUF_C_TYPE_STRING && protobuf_read_field(&in, &found);)
            if (found.number == f->id && found.bytes.len &&
                memchr(found.bytes.data, 0, found.bytes.len))
                return true;
    }
    return false;
}

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, size);
}

static void keep(void *arena, void *memory)
{
    (void)arena;
    (void)memory;
}

void *protobuf_decode(const ProtobufCMessageDescriptor *type, struct slice bytes,
                      struct arena *arena)
{
    if (!nests_within(type, bytes, PROTOBUF_DEPTH_MAX))
        return NULL;
    ProtobufCAllocator allocator = {.alloc = allocate, .free = keep, .allocator_data = arena};
    return protobuf_c_message_unpack(type, &allocator, bytes.len, bytes.data);
}

void protobuf_encode(struct buf *out, const ProtobufCMessage *message)
{
    protobuf_c_message_pack(message, buf_extend(out, protobuf_c_message_get_packed_size(message)));
}
