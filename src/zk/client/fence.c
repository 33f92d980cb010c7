/* A forced rollback. Every reverse write goes by the marker's version, so none follows this one. */
#include "zk/client/client.h"
#include "zk/dataset.h"

enum {
    TRIES = 1000, /* while a proxy goes on writing */
    BURNS_AT_ONCE = 500,
};

struct fencing {
    struct fence *fence;
    struct zk_caller caller;
    struct zk_answer answer;
    struct slice path;
    struct error *err;
};

static enum status receive(struct fencing *f)
{
    if (zk_caller_receive(&f->caller, &f->answer, f->err) != ST_OK)
        return f->err->status;
    f->fence->legacy_revision = MAX(f->fence->legacy_revision, f->answer.header.zxid);
    return ST_OK;
}

static enum status refused(struct fencing *f)
{
    if (f->answer.header.err == ZK_NO_NODE)
        return error_set(f->err, ST_INVALID,
                         "it has no %.*s, so no migration has been started with this --include and "
                         "--exclude",
                         SLICE_ARG(f->path));
    if (f->answer.header.err == ZK_AUTH_REQUIRED)
        return error_set(f->err, ST_DENIED,
                         "it requires a login: give --zk-source-jaas-file or --zk-source-user");
    return error_set(f->err, ST_DENIED, "it has refused us %.*s with error %d", SLICE_ARG(f->path),
                     f->answer.header.err);
}

static enum status read_marker(struct fencing *f, int32_t *version)
{
    struct zk_get_data_response marker;
    zk_caller_ask(&f->caller, ZK_OP_SYNC, SLICE("/"));
    zk_caller_ask(&f->caller, ZK_OP_GET_DATA, f->path);
    for (int answers = 0; answers < 2; answers++) {
        if (receive(f) != ST_OK)
            return f->err->status;
        if (f->answer.header.err)
            return refused(f);
    }
    struct jute_reader in = jute_reader_of(f->answer.body, NULL);
    if (!zk_get_data_response_decode(&in, &marker))
        return refused(f);
    f->fence->marker = reverse_marker_parse(marker.data);
    *version = marker.stat.version;
    return ST_OK;
}

static void ask_to_fence(struct fencing *f, int32_t version)
{
    struct buf text = {0};
    struct buf body = {0};
    f->fence->marker.fenced = true;
    reverse_marker_format(&f->fence->marker, &text);
    zk_set_data_request_encode(&body,
                               &(struct zk_set_data_request){f->path, buf_slice(&text), version});
    zk_caller_send(&f->caller, ZK_OP_SET_DATA, buf_slice(&body));
    buf_fini(&text);
    buf_fini(&body);
}

static enum status fence_marker(struct fencing *f)
{
    for (int tries = 0; tries < TRIES; tries++) {
        int32_t version = 0;
        if (read_marker(f, &version) != ST_OK)
            return f->err->status;
        ask_to_fence(f, version);
        if (receive(f) != ST_OK)
            return f->err->status;
        if (f->answer.header.err != ZK_BAD_VERSION)
            return f->answer.header.err ? refused(f) : ST_OK;
    }
    return error_set(f->err, ST_CONFLICT,
                     "a proxy is still writing to it: use `migrate rollback` without --force");
}

/* A server refuses a client that has seen a later zxid than its own. Any multi takes one. */
static enum status burn_zxids(struct fencing *f)
{
    struct fence *fence = f->fence;
    int64_t wanted = MAX(fence->legacy_revision, fence->marker.revision) + (int64_t)fence->bump;
    struct buf body = {0};
    enum status status = ST_OK;
    zk_multi_header_encode(&body, &(struct zk_multi_header){ZK_OP_CHECK, false, -1});
    zk_version_request_encode(&body, &(struct zk_version_request){f->path, ZK_ANY_VERSION});
    zk_multi_header_encode(&body, &(struct zk_multi_header){ZK_OP_ERROR, true, -1});
    while (status == ST_OK && fence->legacy_revision < wanted) {
        int64_t count = MIN(wanted - fence->legacy_revision, BURNS_AT_ONCE);
        for (int64_t i = 0; i < count; i++)
            zk_caller_send(&f->caller, ZK_OP_MULTI, buf_slice(&body));
        for (int64_t i = 0; i < count && status == ST_OK; i++)
            status = receive(f) ? f->err->status : f->answer.header.err ? refused(f) : ST_OK;
    }
    buf_fini(&body);
    return status;
}

static enum status open_and_read(struct fencing *f, const struct endpoint *to)
{
    int32_t version;
    return zk_caller_open(&f->caller, to, f->fence->login, f->err) ? f->err->status
                                                                   : read_marker(f, &version);
}

enum status zk_fence(struct fence *fence, const struct endpoint *to, struct error *err)
{
    struct zk_marker_path path = zk_reverse_marker_of(fence->scope);
    struct fencing f = {.fence = fence, .path = slice_of_string(path.text), .err = err};
    enum status status = open_and_read(&f, to);
    zk_caller_close(&f.caller); /* since its session could expire while the operator thinks */
    if (status == ST_OK && !fence->confirm(fence))
        status = error_set(err, ST_CONFLICT, "nothing has been changed");
    if (status == ST_OK) {
        if (open_and_read(&f, to) || fence_marker(&f) || burn_zxids(&f))
            status = err->status;
        zk_caller_close(&f.caller);
    }
    return status;
}
