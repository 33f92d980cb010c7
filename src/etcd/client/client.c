#include "etcd/client/client.h"

static void received(struct grpc_stream *stream, struct slice message)
{
    struct etcd_reader *r = CONTAINER_OF(stream, struct etcd_reader, stream);
    r->heard = true;
    r->take(r->context, message);
}

static void ended(struct grpc_stream *stream, enum grpc_code code, const char *why)
{
    struct etcd_reader *r = CONTAINER_OF(stream, struct etcd_reader, stream);
    r->heard = true;
    r->code = code;
    if (code == GRPC_OK)
        return;
    if (strstr(why, "user name is empty"))
        error_set(r->err, ST_INVALID, "it requires authentication: give --user");
    else
        error_set(r->err,
                  code == GRPC_UNAVAILABLE         ? ST_UNAVAILABLE
                  : code == GRPC_PERMISSION_DENIED ? ST_DENIED
                                                   : ST_IO,
                  "%s", why);
}

static bool has_heard(void *reader)
{
    return ((struct etcd_reader *)reader)->heard;
}

enum status etcd_reader_stream(struct etcd_reader *r, const char *method,
                               const ProtobufCMessage *request,
                               void (*take)(void *context, struct slice message), void *context,
                               struct error *err)
{
    char path[64];
    snprintf(path, sizeof path, "/etcdserverpb.%s", method);
    const struct http_header token = {SLICE("token"), buf_slice(&r->token)};
    r->stream = (struct grpc_stream){.message = received, .ended = ended};
    r->take = take;
    r->context = context;
    r->err = err;
    grpc_stream_open(&r->stream, &r->http, path, &token, r->token.len > 0);
    grpc_stream_send(&r->stream, request);
    grpc_stream_end_input(&r->stream);
    while (r->stream.exchange) {
        r->heard = false;
        if (!loop_run_until(r->http.loop, has_heard, r, r->silence_ms)) {
            grpc_stream_cancel(&r->stream);
            r->code = GRPC_UNAVAILABLE;
            return error_set(err, ST_UNAVAILABLE, "it has not answered for %u s",
                             (unsigned)(r->silence_ms / 1000));
        }
    }
    r->silence_ms = DATASET_SILENCE_MS;
    return r->code == GRPC_OK ? ST_OK : err->status;
}

static void keep(void *reader, struct slice message)
{
    buf_set(&((struct etcd_reader *)reader)->response, message);
}

void *etcd_reader_call(struct etcd_reader *r, const char *method, const ProtobufCMessage *request,
                       const ProtobufCMessageDescriptor *type, struct arena *memory,
                       struct error *err)
{
    r->response.len = 0;
    if (etcd_reader_stream(r, method, request, keep, r, err) != ST_OK)
        return NULL;
    void *response = protobuf_decode(type, buf_slice(&r->response), memory);
    if (!response)
        error_set(err, ST_INVALID, "its answer to %s is malformed", method);
    return response;
}

enum status etcd_reader_open(struct etcd_reader *r, const struct endpoint *to,
                             const struct dataset_options *options, struct error *err)
{
    *r = (struct etcd_reader){.http = {to->loop, to->address, to->tls, NULL},
                              .silence_ms = DATASET_CONNECT_MS};
    if (!options->user)
        return ST_OK;
    struct arena memory = {0};
    Etcdserverpb__AuthenticateRequest request = ETCDSERVERPB__AUTHENTICATE_REQUEST__INIT;
    request.name = (char *)options->user;
    request.password = (char *)options->password;
    const Etcdserverpb__AuthenticateResponse *response =
        etcd_reader_call(r, "Auth/Authenticate", &request.base,
                         &etcdserverpb__authenticate_response__descriptor, &memory, err);
    if (response)
        buf_set(&r->token, slice_of_string(response->token));
    bool needs_none = r->code == GRPC_FAILED_PRECONDITION;
    arena_fini(&memory);
    return response || needs_none ? ST_OK : err->status;
}

void etcd_reader_close(struct etcd_reader *r)
{
    http_client_disconnect(&r->http, "done");
    buf_fini(&r->token);
    buf_fini(&r->response);
}
