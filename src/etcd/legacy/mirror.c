/* The listing and the watch. */
#include "etcd/legacy/mirror.h"

#include "base/memory.h"
#include "etcd/files/files.h"

enum {
    /* etcd walks all the keys that are left for each page, so pages grow while they are light. */
    PAGE_KEYS_LEAST = 64,
    PAGE_KEYS_MOST = 65536,
    PAGE_BYTES = 4 * MIB,
    FIRST_REVISION = 2,
};

struct buf etcd_begin_effects(const struct etcd_mirror *m, enum etcd_item_kind kind)
{
    struct buf effects = {0};
    jute_write_long(&effects, m->heard);
    jute_write_byte(&effects, (uint8_t)kind);
    return effects;
}

void etcd_end_effects(struct etcd_mirror *m, struct buf *effects)
{
    if (effects->len)
        keyspace_journal_effects(m->legacy->ks, buf_slice(effects));
    buf_fini(effects);
}

void etcd_mirror_fail(struct etcd_mirror *m, const char *what, const char *why)
{
    etcd_source_blame(m->source, what, why);
    m->retry_ms = legacy_now_ms(m->legacy) + LEGACY_RETRY_MS;
}

static void cancel_everything(struct etcd_mirror *m)
{
    grpc_stream_cancel(&m->watch);
    etcd_source_cancel(&m->pages);
    etcd_source_cancel(&m->comparisons);
    etcd_marks_cancel(m);
}

void etcd_copy_afresh(struct etcd_mirror *m)
{
    struct mirror_status *status = &m->legacy->mirror;
    cancel_everything(m);
    keyspace_journal_clear(m->legacy->ks);
    status->caught_up = m->listing = m->comparing = m->lacks_pinned = false;
    status->copying_afresh = true;
    status->copied = status->passes = m->next_comparison_ms = 0;
    status->changes++;
    m->heard = 1;
    m->watch_from = FIRST_REVISION;
}

static void write_version(struct buf *effects, enum etcd_item_kind kind,
                          const struct etcd_version_item *v)
{
    if (slice_equal(v->key, SLICE(ETCD_REVERSE_MARKER)))
        return;
    if (v->lease) {
        jute_write_byte(effects, ETCD_ITEM_LEASE_SEEN);
        jute_write_long(effects, v->lease);
    }
    jute_write_byte(effects, (uint8_t)kind);
    etcd_version_item_encode(effects, v);
}

/* ---- The listing ---- */

void etcd_range_call(struct etcd_mirror *m, struct list *calls, struct key_range range,
                     int64_t revision, int64_t limit,
                     void (*done)(struct etcd_legacy *, const struct source_answer *))
{
    Etcdserverpb__RangeRequest r = ETCDSERVERPB__RANGE_REQUEST__INIT;
    r.key = protobuf_bytes(range.start.len ? range.start : SLICE("\0"));
    r.range_end = protobuf_bytes(range.end);
    r.revision = revision;
    r.limit = limit;
    r.count_only = !limit;
    etcd_source_call(m->source, calls, "KV/Range", &r.base, revision, done);
}

static void begin_listing(struct etcd_mirror *m, int64_t revision)
{
    etcd_copy_afresh(m);
    m->listing = true;
    m->pinned = revision;
    m->next_key.len = 0;
    m->page_keys = PAGE_KEYS_LEAST;
}

static void take_page(struct etcd_mirror *m, struct slice page)
{
    m->pinned = m->pinned ? m->pinned : etcd_header_field(page, FIELD_HEADER_REVISION);
    m->heard = m->watch_from = m->pinned;
    struct buf effects = etcd_begin_effects(m, ETCD_ITEM_POSITION);
    etcd_position_item_encode(&effects, &(struct etcd_position_item){m->pinned, m->pinned});
    struct etcd_version_item v;
    struct protobuf_field field;
    m->listing = false;
    for (struct slice rest = page; protobuf_read_field(&rest, &field);) {
        m->listing |= field.number == FIELD_RANGE_MORE;
        if (field.number != FIELD_RANGE_KVS || !etcd_decode_key_value(field.bytes, &v))
            continue;
        m->lacks_pinned |= v.mod_revision == m->pinned;
        if (v.mod_revision < m->pinned)
            write_version(&effects, ETCD_ITEM_OLD_VERSION, &v);
        buf_set(&m->next_key, v.key);
        jute_write_byte(&m->next_key, 0);
        m->legacy->mirror.copied++;
        m->legacy->credit--;
    }
    etcd_end_effects(m, &effects);
    int64_t most = MAX(MIN((int64_t)m->legacy->options->keys_per_s, PAGE_KEYS_MOST), 1);
    m->page_keys = MIN(page.len < PAGE_BYTES / 2 ? m->page_keys * 2
                       : page.len > PAGE_BYTES   ? (m->page_keys + 1) / 2
                                                 : m->page_keys,
                       most);
}

static void listed(struct etcd_legacy *e, const struct source_answer *a)
{
    struct etcd_mirror *m = e->mirror;
    if (a->code == GRPC_OUT_OF_RANGE) /* compacted again, so it does without the history */
        begin_listing(m, 0);
    else if (a->code)
        etcd_mirror_fail(m, "listing its keys", a->why);
    else
        take_page(m, a->response);
    if (!a->code)
        e->legacy.trouble.status = ST_OK;
    etcd_mirror_advance(&e->legacy);
}

/* ---- The watch ---- */

void etcd_watch_everything(struct etcd_mirror *m, struct grpc_stream *stream, int64_t from)
{
    Etcdserverpb__WatchCreateRequest create = ETCDSERVERPB__WATCH_CREATE_REQUEST__INIT;
    Etcdserverpb__WatchRequest r = ETCDSERVERPB__WATCH_REQUEST__INIT;
    create.key = create.range_end = protobuf_bytes(SLICE("\0"));
    create.start_revision = from;
    r.request_union_case = ETCDSERVERPB__WATCH_REQUEST__REQUEST_UNION_CREATE_REQUEST;
    r.create_request = &create;
    etcd_source_stream(m->source, stream, "Watch/Watch");
    grpc_stream_send(stream, &r.base);
}

static void take_events(struct etcd_mirror *m, struct slice response)
{
    struct mirror_status *status = &m->legacy->mirror;
    struct buf effects = {0};
    struct etcd_version_item v;
    for (struct protobuf_field event; protobuf_read_field(&response, &event);) {
        if (event.number != FIELD_WATCH_EVENTS ||
            !etcd_decode_key_value(etcd_field_of(event.bytes, FIELD_EVENT_KV).bytes, &v) ||
            v.mod_revision < m->heard)
            continue;
        if (!effects.len || v.mod_revision > m->heard) {
            etcd_end_effects(m, &effects);
            jute_write_long(&effects, m->heard = v.mod_revision);
        }
        write_version(&effects, ETCD_ITEM_VERSION, &v);
        etcd_bypass_saw(m, &v);
        m->watch_from = m->heard + 1;
        m->lacks_pinned = false;
        status->changes++;
        status->copied += !status->caught_up && v.version == 1;
        m->legacy->credit -= v.mod_revision <= m->history_end;
    }
    etcd_end_effects(m, &effects);
}

static void watch_ended(struct grpc_stream *stream, enum grpc_code code, const char *why)
{
    struct etcd_mirror *m = CONTAINER_OF(stream, struct etcd_mirror, watch);
    if (code == GRPC_UNAVAILABLE)
        etcd_source_failed(m->source, m->watch_member);
    etcd_mirror_fail(m, "watching it", why);
}

static void watched(struct grpc_stream *stream, struct slice response)
{
    struct etcd_mirror *m = CONTAINER_OF(stream, struct etcd_mirror, watch);
    int64_t compacted = (int64_t)etcd_field_of(response, FIELD_WATCH_COMPACTED).value;
    char why[ERROR_MESSAGE_BYTES];
    if (compacted) {
        begin_listing(m, compacted);
    } else if (etcd_field_of(response, FIELD_WATCH_CANCELED).value) {
        snprintf(why, sizeof why, "%.*s",
                 SLICE_ARG(etcd_field_of(response, FIELD_WATCH_REASON).bytes));
        grpc_stream_cancel(stream);
        etcd_mirror_fail(m, "watching it", why);
    } else if (etcd_field_of(response, FIELD_WATCH_CREATED).value) {
        m->history_end =
            m->history_end ? m->history_end : etcd_header_field(response, FIELD_HEADER_REVISION);
        m->legacy->trouble.status = ST_OK;
    } else {
        take_events(m, response);
    }
    etcd_mirror_advance(m->legacy);
}

/* ---- Life ---- */

static void counted(struct etcd_legacy *e, const struct source_answer *a)
{
    e->legacy.mirror.source_keys = etcd_field_of(a->response, FIELD_RANGE_COUNT).value;
    if (a->code)
        etcd_mirror_fail(e->mirror, "counting its keys", a->why);
    else
        snprintf(e->legacy.mirror.version, sizeof e->legacy.mirror.version, "%s", e->version);
}

/* True once it is over. */
static bool preflight(struct etcd_mirror *m)
{
    const char *version = m->source->version;
    if (m->legacy->mirror.version[0])
        return true;
    if (version[0] &&
        (version[0] < '3' || (version[0] == '3' && strtoul(version + 2, NULL, 10) < 4)))
        legacy_note_trouble(m->legacy, "it is release %s, and a migration needs 3.4 or later",
                            version);
    else if (list_empty(&m->pages))
        etcd_range_call(m, &m->pages, (struct key_range){.end = SLICE("\0")}, 0, 0, counted);
    m->retry_ms = legacy_now_ms(m->legacy) + LEGACY_RETRY_MS;
    return false;
}

void etcd_mirror_advance(struct legacy *l)
{
    struct etcd_mirror *m = etcd_legacy_of(l)->mirror;
    etcd_bypass_advance(m);
    if (m->watch.exchange)
        http_pause(m->watch.exchange, m->heard < m->history_end
                                          ? !legacy_may_read(l)
                                          : !keyspace_has_room_for_effects(l->ks));
    if (legacy_now_ms(l) < m->retry_ms || !m->source->logged_in || !preflight(m))
        return;
    if (m->listing && list_empty(&m->pages) && legacy_may_read(l))
        etcd_range_call(m, &m->pages, (struct key_range){buf_slice(&m->next_key), SLICE("\0")},
                        m->pinned, m->page_keys, listed);
    if (m->listing)
        return;
    if (m->watch.exchange && m->watch_member != m->source->current)
        grpc_stream_cancel(&m->watch); /* that member may be cut off, and silent */
    if (!m->watch.exchange) {
        m->watch_member = m->source->current;
        etcd_watch_everything(m, &m->watch, m->watch_from);
    }
    etcd_marks_advance(m);
    etcd_comparison_advance(m);
}

void etcd_mirror_start(struct legacy *l, bool resumes)
{
    struct etcd_legacy *e = etcd_legacy_of(l);
    struct etcd_mirror *m = e->mirror = xmalloc(sizeof *m);
    *m = (struct etcd_mirror){.source = e,
                              .legacy = l,
                              .kv = e->server->kv,
                              .watch = {.message = watched, .ended = watch_ended}};
    list_init(&m->pages);
    list_init(&m->checks);
    list_init(&m->comparisons);
    key_notes_init(&m->granted, m->kv->leases.seed);
    m->doubts_all_leases = true;
    m->heard = m->kv->revision;
    m->watch_from = m->heard + 1;
    if (!resumes)
        etcd_copy_afresh(m);
}

void etcd_mirror_stop(struct legacy *l)
{
    struct etcd_mirror *m = etcd_legacy_of(l)->mirror;
    cancel_everything(m);
    buf_fini(&m->next_key);
    buf_fini(&m->compared_from);
    buf_fini(&m->compared_to);
    key_notes_fini(&m->granted);
    free(m->revisions);
    free(m);
    etcd_legacy_of(l)->mirror = NULL;
}

static bool hides_auth_changes(const struct etcd_mirror *m)
{
    return strncmp(m->source->version, "3.4.", strlen("3.4.")) == 0;
}

/* The seed's token key is taken away, which says so for good and on every proxy. */
static void outdate_seed(struct etcd_mirror *m)
{
    struct etcd_control control = m->kv->control->document;
    control.token_key = SLICE("");
    struct buf effects = etcd_begin_effects(m, ETCD_ITEM_CONTROL);
    size_t start = jute_begin_buffer(&effects);
    etcd_control_encode(&effects, &control);
    jute_end_buffer(&effects, start);
    etcd_end_effects(m, &effects);
}

static bool has_outdated_seed(const struct etcd_mirror *m)
{
    const struct etcd_control *c = &m->kv->control->document;
    return (c->users.count || c->roles.count) && !c->token_key.len;
}

void etcd_mirror_take_report(struct legacy *l, struct slice news, struct slice census)
{
    (void)census;
    struct etcd_mirror *m = etcd_legacy_of(l)->mirror;
    for (struct jute_reader in = jute_reader_of(news, NULL); in.rest.len;) {
        uint8_t kind = jute_read_byte(&in);
        int64_t number = jute_read_long(&in);
        if (kind == ETCD_NEWS_WRITE)
            etcd_bypass_claim(m, number);
        else if (kind == ETCD_NEWS_GRANT)
            key_notes_hold(&m->granted, key_notes_key(&number))->number = (int64_t)legacy_now_ms(l);
        else if (kind == ETCD_NEWS_AUTH && hides_auth_changes(m) &&
                 m->kv->control->document.token_key.len)
            outdate_seed(m);
        else if (kind == ETCD_NEWS_MISMATCH)
            m->next_comparison_ms = 0;
    }
}

enum status etcd_mirror_take_seed(struct legacy *l, struct slice seed, struct error *err)
{
    struct etcd_mirror *m = etcd_legacy_of(l)->mirror;
    struct kv_control *control = seed.len <= ETCD_CONTROL_BYTES_MAX ? kv_control_new(seed) : NULL;
    if (!control)
        return error_set(err, ST_INVALID, "the seed is not one of an etcd");
    bool is_old = has_outdated_seed(m) &&
                  control->document.auth_revision <= m->kv->control->document.auth_revision;
    kv_control_free(control);
    if (is_old)
        return error_set(err, ST_CONFLICT, "users or roles have changed since that seed was taken");
    struct buf effects = etcd_begin_effects(m, ETCD_ITEM_CONTROL);
    jute_write_buffer(&effects, seed);
    etcd_end_effects(m, &effects);

    return ST_OK;
}

void etcd_mirror_examine(struct legacy *l, struct findings *f)
{
    const struct etcd_mirror *m = etcd_legacy_of(l)->mirror;
    if (m->auth_differed || has_outdated_seed(m))
        findings_add(f, &f->blockers,
                     "the source's users, roles or passwords would be lost: give `migrate start` a "
                     "--seed that is newer than the last change to them");
    else if (hides_auth_changes(m) && m->kv->control->document.users.count)
        findings_add(f, &f->warnings,
                     "etcd 3.4 does not show whether passwords or permissions have changed between "
                     "taking the seed and giving it");
    if (m->kv->bytes > m->kv->rules.quota_bytes)
        findings_add(f, &f->blockers, "the copy has %zu bytes, which is over --quota-backend-bytes",
                     (size_t)m->kv->bytes);
    etcd_bypass_examine(m, f);
}
