/* What clients send. An even variant is raw bytes, and an odd one a piece for each request. */
#include <nghttp2/nghttp2.h>

#include "base/text.h"
#include "fuzz/fuzz.h"
#include "fuzz/proxy.h"
#include "net/grpc.h"
#include "protocols/zookeeper.jute.h"

static void serve(bool etcd, uint8_t variant, struct slice input,
                  void (*write_request)(struct buf *, struct piece, int32_t number))
{
    static struct fuzz_proxy proxy;
    struct buf bytes = {0};
    struct piece piece;
    for (int32_t number = 0; variant % 2 && fuzz_next_piece(&input, &piece); number++)
        write_request(&bytes, piece, number);
    fuzz_proxy_init(&proxy);
    if (!fuzz_proxy_start(&proxy, etcd))
        abort();
    fuzz_proxy_talk(&proxy, variant % 2 ? buf_slice(&bytes) : input);
    if (proxy.failed) /* it has journalled what it cannot apply */
        abort();
    fuzz_proxy_fini(&proxy);
    buf_fini(&bytes);
}

/* The kind is the opcode. */
static void write_jute(struct buf *out, struct piece piece, int32_t number)
{
    if (!number) {
        size_t start = jute_begin_buffer(out);
        zk_connect_request_encode(out, &(struct zk_connect_request){.timeout_ms = 4000});
        jute_end_buffer(out, start);
    }
    size_t start = jute_begin_buffer(out);
    zk_request_header_encode(out, &(struct zk_request_header){number, (int8_t)piece.kind});
    buf_append(out, piece.bytes);
    jute_end_buffer(out, start);
}

void fuzz_jute(uint8_t variant, struct slice input)
{
    serve(false, variant, input, write_jute);
}

/* A piece for etcd is a path, a line feed, and a body. */
static struct slice take_path(struct piece *piece)
{
    struct slice path = text_split(&piece->bytes, '\n');
    return slice_of(path.data, MIN(path.len, INT8_MAX - 1));
}

static void write_frame(struct buf *out, uint8_t type, uint8_t flags, int32_t stream,
                        struct slice payload)
{
    jute_write_int(out, (int32_t)(payload.len << 8 | type));
    jute_write_byte(out, flags);
    jute_write_int(out, stream);
    buf_append(out, payload);
}

/* The kind's bits: the body has its own gRPC prefix; the stream stays open; it is then reset. */
static void write_grpc(struct buf *out, struct piece piece, int32_t number)
{
    if (!number) {
        buf_append(out, SLICE(NGHTTP2_CLIENT_MAGIC));
        write_frame(out, NGHTTP2_SETTINGS, 0, 0, SLICE(""));
    }
    int32_t stream = 2 * number + 1;
    struct slice path = take_path(&piece);
    struct buf payload = {0};
    buf_printf(&payload, "\x83\x86\x01\x01x\x04%c", (int)path.len); /* HPACK */
    buf_append(&payload, path);
    buf_append(&payload, SLICE("\x0f\x10\x10"
                               "application/grpc\0\x0dgrpc-encoding\x04gzip"));
    write_frame(out, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, buf_slice(&payload));
    payload.len = 0;
    if (piece.kind & 1)
        buf_append(&payload, piece.bytes);
    else
        grpc_write_frame(&payload, piece.bytes);
    write_frame(out, NGHTTP2_DATA, piece.kind & 2 ? 0 : NGHTTP2_FLAG_END_STREAM, stream,
                buf_slice(&payload));
    if (piece.kind & 4)
        write_frame(out, NGHTTP2_RST_STREAM, 0, stream, SLICE("\0\0\0\x08"));
    buf_fini(&payload);
}

void fuzz_grpc(uint8_t variant, struct slice input)
{
    serve(true, variant, input, write_grpc);
}

static void write_post(struct buf *out, struct piece piece, int32_t number)
{
    (void)number;
    struct slice path = take_path(&piece);
    buf_printf(out, "%s %.*s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n",
               piece.kind & 1 ? "GET" : "POST", SLICE_ARG(path), piece.bytes.len);
    buf_append(out, piece.bytes);
}

void fuzz_gateway(uint8_t variant, struct slice input)
{
    serve(true, variant, input, write_post);
}
