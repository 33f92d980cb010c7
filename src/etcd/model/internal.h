/* Shared by the files of the etcd model. */
#pragma once

#include "etcd/model/kv.h"

/* How far a walk prefetches. */
#define VERSIONS_AHEAD UINT64_C(8)

/* One command being evaluated, or one Txn being read. */
struct kv_txn {
    struct etcd_kv *kv;
    const struct etcd_caller *caller;
    const struct etcd_control *control;
    struct model_time now;
    int64_t base_revision; /* before it */
    int64_t revision;      /* the next one, once it has changed a key */
    int64_t compact_revision;
    struct buf *effects; /* NULL for a read */
    struct buf *out;
};

/* Each appends the fields of its response. After an error these are dropped, and it has staged
 * nothing but versions, which are taken back, or an alarm, which stands. */
typedef enum etcd_error (*kv_command_fn)(struct kv_txn *, const void *request);

static inline struct etcd_kv *kv_of(const struct model *m)
{
    return CONTAINER_OF(m, struct etcd_kv, model);
}

/* history.c */

/* Puts a version at the head of its key's chain, and at the end of the log if `logged`. */
struct kv_version *kv_add_version(struct etcd_kv *kv, const struct etcd_version_item *item,
                                  bool logged);
/* Takes back the staged versions from this position on. */
void kv_truncate_log(struct etcd_kv *kv, uint64_t end);
void kv_clear_history(struct etcd_kv *kv);
/* For walks of the log, and of the index, that read versions. */
void kv_warm_logged(const struct etcd_kv *kv, uint64_t position);
void kv_warm_ahead(const struct index_cursor *at);
void kv_encode_version(struct buf *out, const struct kv_version *v);

/* txn.c */

/* With a NULL lease the key keeps its own. */
void kv_effect_put(struct kv_txn *txn, struct slice key, struct slice value, const int64_t *lease);
void kv_effect_delete(struct kv_txn *txn, struct slice key);
enum etcd_error kv_put(struct kv_txn *txn, const void *request);
enum etcd_error kv_delete_range(struct kv_txn *txn, const void *request);
enum etcd_error kv_txn(struct kv_txn *txn, const void *request);

/* range.c */

bool kv_compare(const struct etcd_kv *kv, const Etcdserverpb__Compare *c, int64_t revision);

/* leases.c */

void kv_leases_init(struct etcd_kv *kv);
void kv_clear_leases(struct etcd_kv *kv);
struct kv_lease *kv_hold_lease(struct etcd_kv *kv, int64_t id);
void kv_release_lease_if_unused(struct etcd_kv *kv, struct kv_lease *l);
void kv_discard_leases(struct etcd_kv *kv);
/* As evaluation sees it; 0 if there is no such lease. */
int64_t kv_lease_ttl_s(const struct etcd_kv *kv, int64_t id);
void kv_restart_lease(struct etcd_kv *kv, struct kv_lease *l, uint64_t now_ms);
/* A version has been applied: its key leaves one lease and joins another. */
void kv_move_to_lease(struct etcd_kv *kv, const struct kv_version *v);
enum etcd_error kv_permit_lease(const struct kv_txn *txn, int64_t id, enum kv_access access);
enum etcd_error kv_grant(struct kv_txn *txn, const void *request);
enum etcd_error kv_revoke(struct kv_txn *txn, const void *request);
enum etcd_error kv_keep_alive(struct kv_txn *txn, const void *request);
enum etcd_error kv_time_to_live(struct kv_txn *txn, const void *request);

/* control.c */

/* NULL if the bytes are malformed. */
struct kv_control *kv_control_new(struct slice encoded);
void kv_control_free(struct kv_control *c);
/* A copy in the scratch arena, to be changed and then staged. */
struct etcd_control *kv_edit_control(struct kv_txn *txn);
enum etcd_error kv_stage_control(struct kv_txn *txn, const struct etcd_control *document);
/* Returns `items`, moved, with a zeroed one at `place`. */
void *kv_insert_item(struct kv_txn *txn, void *items, int32_t *count, size_t size, int32_t place);
void kv_remove_item(void *items, int32_t *count, size_t size, const void *item);

/* alarms.c */

enum etcd_error kv_alarm(struct kv_txn *txn, const void *request);
/* Raises NOSPACE if the keyspace has outgrown its quota. */
enum etcd_error kv_check_space(struct kv_txn *txn);

/* users.c */

enum etcd_error kv_auth_enable(struct kv_txn *txn, const void *request);
enum etcd_error kv_auth_disable(struct kv_txn *txn, const void *request);
enum etcd_error kv_user_add(struct kv_txn *txn, const void *request);
enum etcd_error kv_user_delete(struct kv_txn *txn, const void *request);
enum etcd_error kv_user_password(struct kv_txn *txn, const void *request);
enum etcd_error kv_user_grant(struct kv_txn *txn, const void *request);
enum etcd_error kv_user_revoke(struct kv_txn *txn, const void *request);
enum etcd_error kv_role_add(struct kv_txn *txn, const void *request);
enum etcd_error kv_role_delete(struct kv_txn *txn, const void *request);
enum etcd_error kv_role_grant(struct kv_txn *txn, const void *request);
enum etcd_error kv_role_revoke(struct kv_txn *txn, const void *request);

/* evaluate.c */

void kv_evaluate(struct model *m, struct slice command, struct model_time now, struct buf *effects,
                 struct buf *result);
void kv_discard(struct model *m);

/* apply.c */

enum status kv_apply(struct model *m, struct slice effects, struct error *err);
enum status kv_load(struct model *m, struct slice items, struct error *err);

/* image.c */

void kv_image_begin(struct model *m);
bool kv_image_next(struct model *m, struct buf *out);
void kv_image_end(struct model *m);
