/* Commands, from their bytes to their effects and result. */
#include "etcd/model/internal.h"

static enum etcd_error compact(struct kv_txn *txn, const void *request)
{
    int64_t revision = ((const Etcdserverpb__CompactionRequest *)request)->revision;
    struct etcd_kv *kv = txn->kv;
    if (revision <= txn->compact_revision)
        return ETCD_COMPACTED;
    if (revision > txn->base_revision)
        return ETCD_FUTURE_REVISION;
    kv->staged_compact_revision = revision;
    jute_write_byte(txn->effects, ETCD_ITEM_COMPACT);
    jute_write_long(txn->effects, revision);
    return ETCD_OK;
}

static enum etcd_error adopt(struct kv_txn *txn, const void *request)
{
    struct jute_reader in = jute_reader_of(*(const struct slice *)request, NULL);
    struct etcd_adoption a;
    if (!etcd_adoption_decode(&in, &a) || !a.key.len || !txn->caller->trusted)
        return ETCD_MALFORMED;
    if (a.exists)
        kv_effect_put(txn, a.key, a.value,
                      &(int64_t){kv_lease_ttl_s(txn->kv, a.lease) ? a.lease : 0});
    else if (kv_get(txn->kv, a.key, txn->revision))
        kv_effect_delete(txn, a.key);
    return ETCD_OK;
}

enum command_flags {
    ADMIN_ONLY = 1,
    NEEDS_SOUND_DATA = 2 /* a CORRUPT alarm stops it */
};

static const struct command {
    kv_command_fn run;
    const ProtobufCMessageDescriptor *request; /* NULL: it gets the bytes, as a slice */
    unsigned flags;
} commands[] = {
    [ETCD_COMMAND_PUT] = {kv_put, &etcdserverpb__put_request__descriptor, NEEDS_SOUND_DATA},
    [ETCD_COMMAND_DELETE_RANGE] = {kv_delete_range, &etcdserverpb__delete_range_request__descriptor,
                                   NEEDS_SOUND_DATA},
    [ETCD_COMMAND_TXN] = {kv_txn, &etcdserverpb__txn_request__descriptor, NEEDS_SOUND_DATA},
    [ETCD_COMMAND_COMPACT] = {compact, &etcdserverpb__compaction_request__descriptor,
                              ADMIN_ONLY | NEEDS_SOUND_DATA},
    [ETCD_COMMAND_GRANT] = {kv_grant, &etcdserverpb__lease_grant_request__descriptor,
                            NEEDS_SOUND_DATA},
    [ETCD_COMMAND_REVOKE] = {kv_revoke, &etcdserverpb__lease_revoke_request__descriptor,
                             NEEDS_SOUND_DATA},
    [ETCD_COMMAND_KEEP_ALIVE] = {kv_keep_alive, &etcdserverpb__lease_keep_alive_request__descriptor,
                                 0},
    [ETCD_COMMAND_TIME_TO_LIVE] = {kv_time_to_live,
                                   &etcdserverpb__lease_time_to_live_request__descriptor, 0},
    [ETCD_COMMAND_ALARM] = {kv_alarm, &etcdserverpb__alarm_request__descriptor, 0},
    [ETCD_COMMAND_ADOPT] = {adopt, NULL, 0},
    [ETCD_COMMAND_AUTH_ENABLE] = {kv_auth_enable, NULL, ADMIN_ONLY},
    [ETCD_COMMAND_AUTH_DISABLE] = {kv_auth_disable, NULL, ADMIN_ONLY},
    [ETCD_COMMAND_USER_ADD] = {kv_user_add, &etcdserverpb__user_add_request__descriptor,
                               ADMIN_ONLY},
    [ETCD_COMMAND_USER_DELETE] = {kv_user_delete, &etcdserverpb__user_name__descriptor, ADMIN_ONLY},
    [ETCD_COMMAND_USER_PASSWORD] = {kv_user_password,
                                    &etcdserverpb__change_password_request__descriptor, ADMIN_ONLY},
    [ETCD_COMMAND_USER_GRANT] = {kv_user_grant, &etcdserverpb__grant_role_request__descriptor,
                                 ADMIN_ONLY},
    [ETCD_COMMAND_USER_REVOKE] = {kv_user_revoke, &etcdserverpb__revoke_role_request__descriptor,
                                  ADMIN_ONLY},
    [ETCD_COMMAND_ROLE_ADD] = {kv_role_add, &etcdserverpb__user_name__descriptor, ADMIN_ONLY},
    [ETCD_COMMAND_ROLE_DELETE] = {kv_role_delete, &etcdserverpb__role_name__descriptor, ADMIN_ONLY},
    [ETCD_COMMAND_ROLE_GRANT] = {kv_role_grant, &etcdserverpb__grant_permission_request__descriptor,
                                 ADMIN_ONLY},
    [ETCD_COMMAND_ROLE_REVOKE] = {kv_role_revoke,
                                  &etcdserverpb__revoke_permission_request__descriptor, ADMIN_ONLY},
};

static enum etcd_error run(struct kv_txn *txn, struct etcd_caller *caller, struct slice bytes)
{
    struct jute_reader in = jute_reader_of(bytes, NULL);
    uint8_t kind = jute_read_byte(&in);
    if (!etcd_caller_decode(&in, caller) || kind >= ARRAY_LEN(commands) || !commands[kind].run)
        return ETCD_MALFORMED;
    const struct command *command = &commands[kind];
    const void *request =
        command->request ? protobuf_decode(command->request, in.rest, &txn->kv->scratch) : &in.rest;
    enum etcd_error error = request ? ETCD_OK : ETCD_MALFORMED;
    if (!error && (command->flags & ADMIN_ONLY))
        error = kv_permit_admin(txn->control, caller);
    if (!error && (command->flags & NEEDS_SOUND_DATA) && !caller->trusted &&
        kv_alarmed(txn->control, ETCDSERVERPB__ALARM_TYPE__CORRUPT))
        error = ETCD_CORRUPT;
    return error ? error : command->run(txn, request);
}

/* Writes the start of a result at `place`, over any that is there; with no `error`, of effects. */
static void patch_start(struct buf *out, size_t place, const enum etcd_error *error,
                        int64_t revision)
{
    size_t len = out->len;
    out->len = place;
    if (error)
        jute_write_byte(out, (uint8_t)*error);
    jute_write_long(out, revision);
    out->len = MAX(len, out->len);
}

void kv_evaluate(struct model *m, struct slice command, struct model_time now, struct buf *effects,
                 struct buf *result)
{
    struct etcd_kv *kv = kv_of(m);
    struct etcd_caller caller;
    struct kv_txn txn = {.kv = kv,
                         .caller = &caller,
                         .control =
                             &(kv->staged_control ? kv->staged_control : kv->control)->document,
                         .now = now,
                         .base_revision = kv->staged_revision,
                         .revision = kv->staged_revision,
                         .compact_revision = kv->staged_compact_revision,
                         .effects = effects,
                         .out = result};
    uint64_t log_start = kv->log_end;
    size_t effects_start = effects->len;
    size_t result_start = result->len;
    enum etcd_error error = ETCD_OK;
    jute_write_long(effects, 0);
    patch_start(result, result_start, &error, 0);
    size_t no_effects = effects->len;
    size_t no_fields = result->len;

    error = run(&txn, &caller, command);
    arena_reset(&kv->scratch);
    if (error)
        result->len = no_fields;
    if (error && kv->log_end > log_start) {
        kv_truncate_log(kv, log_start);
        txn.revision = txn.base_revision;
        effects->len = no_effects;
        if (m->access)
            m->access->undone(m->access);
    }
    patch_start(result, result_start, &error, txn.revision);
    if (effects->len == no_effects) {
        effects->len = effects_start;
        return;
    }
    patch_start(effects, effects_start, NULL, txn.revision);
    kv->staged_revision = txn.revision;
    kv->staged_serial++;
}

void kv_discard(struct model *m)
{
    struct etcd_kv *kv = kv_of(m);
    kv_truncate_log(kv, kv->log_applied);
    kv->applied_serial = kv->staged_serial;
    kv->staged_revision = kv->revision;
    kv->staged_compact_revision = kv->compact_revision;
    kv_control_free(kv->staged_control);
    kv->staged_control = NULL;
    kv_discard_leases(kv);
}
