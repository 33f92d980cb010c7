/* Shared by the files of the ZooKeeper model. */
#pragma once

#include "zk/model/path.h"
#include "zk/model/tree.h"

enum {
    ZK_IMPLIED_PARENTS_MAX = 256,
    ZK_NODE_OVERHEAD_BYTES = 200 /* for the tree's quota */
};

struct zk_staged {
    struct list link;
    struct znode *node;
    struct zk_staged *earlier; /* valid only until its own transaction has been evaluated */
    uint64_t serial;
    struct zk_attributes attributes;
};

/* One command being evaluated. */
struct zk_txn {
    struct zk_tree *tree;
    struct model_time now;
    struct buf *effects;
    struct buf *result;
    int64_t zxid;
    int64_t session;
    struct slice identities;
};

static inline struct zk_tree *zk_tree_of(const struct model *m)
{
    return CONTAINER_OF(m, struct zk_tree, model);
}

/* tree.c: changes to the applied state, which take over the reference to an ACL. */

void zk_tree_clear(struct zk_tree *t);
/* After clearing: the empty indexes, and then the built-in nodes. */
void zk_tree_prepare(struct zk_tree *t);
void zk_tree_plant(struct zk_tree *t);
void zk_write_config_acl(struct buf *out);
struct znode *zk_hold(struct zk_tree *t, struct slice path);
void zk_release_if_unused(struct zk_tree *t, struct znode *n);
/* The session that owns it exists. */
void zk_node_add(struct zk_tree *t, struct znode *n, const struct zk_attributes *a,
                 struct slice data);
void zk_node_set_owner(struct zk_tree *t, struct znode *n, int64_t owner);
void zk_node_link(struct znode *parent, struct znode *n);
void zk_node_remove(struct zk_tree *t, struct znode *n);
void zk_node_set_data(struct zk_tree *t, struct znode *n, struct slice data);
struct zk_session *zk_hold_session(struct zk_tree *t, int64_t id);
void zk_release_session_if_unused(struct zk_tree *t, struct zk_session *s);

/* stage.c: the state as evaluation sees it. */

/* NULL if absent. */
struct znode *zk_staged_find(const struct zk_tree *t, struct slice path);
const struct zk_attributes *zk_view(const struct znode *n);
const struct zk_session_state *zk_session_view(const struct zk_tree *t, const struct zk_session *s);
/* A copy of the view, to be changed, that belongs to the transaction being evaluated. */
struct zk_attributes *zk_stage(struct zk_tree *t, struct znode *n);
void zk_stage_session(struct zk_tree *t, struct zk_session *s, struct zk_session_state state);
/* Takes back what the transaction being evaluated has staged. */
void zk_stage_undo(struct zk_tree *t);
/* As zk_find. On the sequencer it is mostly the oldest staged node, which needs no search. */
struct znode *zk_find_applying(const struct zk_tree *t, struct slice path);
/* Before and after a transaction is applied. */
void zk_stage_advance(struct zk_tree *t);
void zk_stage_retire(struct zk_tree *t);
void zk_stage_discard(struct model *m);

/* operations.c: each appends effects and stages them, or returns an error and does neither. */

struct zk_operation {
    int32_t opcode;
    struct slice path;
    struct slice data;
    struct zookeeper_zk_acl_vector acl;
    int32_t flags;
    int32_t version;
    int64_t ttl_ms;
};

static inline bool zk_operation_is_sequential(const struct zk_operation *op)
{
    return op->flags == ZK_PERSISTENT_SEQUENTIAL || op->flags == ZK_EPHEMERAL_SEQUENTIAL ||
           op->flags == ZK_TTL_SEQUENTIAL;
}

static inline bool zk_operation_is_ephemeral(const struct zk_operation *op)
{
    return op->flags == ZK_EPHEMERAL || op->flags == ZK_EPHEMERAL_SEQUENTIAL;
}

/* Appends the body of the reply to the result. */
enum zk_code zk_operate(struct zk_txn *txn, const struct zk_operation *op);

struct zk_new_node {
    struct slice path;
    struct slice data;
    struct acl *acl; /* the reference is taken over */
    int64_t owner;
    bool sequential;
    bool implied;
};

struct znode *zk_effect_create(struct zk_txn *txn, struct znode *parent, struct zk_new_node new);
void zk_effect_set_data(struct zk_txn *txn, struct znode *n, struct slice data);
void zk_effect_delete(struct zk_txn *txn, struct znode *n);

/* evaluate.c */

void zk_evaluate(struct model *m, struct slice command, struct model_time now, struct buf *effects,
                 struct buf *result);
bool zk_reapable(const struct zk_attributes *a, int64_t wall_ms);

/* requests.c. False if the request is to have no transaction, not even a failed one. */

bool zk_evaluate_request(struct zk_txn *txn, int32_t opcode, struct slice body);

/* A write's operations, in an array that the caller frees; none if it is malformed or no write. */
struct zk_operation *zk_decode_write(int32_t opcode, struct slice body, struct arena *memory,
                                     size_t *count);

/* apply.c */

enum status zk_apply(struct model *m, struct slice effects, struct error *err);

/* mirrored.c. False if the effect is malformed. */

bool zk_apply_copy(struct zk_tree *t, struct jute_reader *in);
bool zk_apply_prune(struct zk_tree *t, struct slice path);
bool zk_apply_inherit(struct zk_tree *t, struct jute_reader *in);

/* image.c */

struct zk_node_item zk_item_of(const struct zk_tree *t, const struct znode *n);
/* Before any change to a node that exists. */
void zk_image_preserve(struct zk_tree *t, struct znode *n);
void zk_image_begin(struct model *m);
bool zk_image_next(struct model *m, struct buf *out);
void zk_image_end(struct model *m);
enum status zk_load(struct model *m, struct slice items, struct error *err);
enum status zk_load_end(struct model *m, struct error *err);

/* quota.c: the nodes under /zookeeper/quota. */

bool zk_quota_is_limit(struct slice path);
bool zk_quota_is_stats(struct slice path);
/* Of every quota, from the tree itself. */
void zk_quota_recount(struct zk_tree *t);
bool zk_quota_exceeded(struct zk_tree *t, struct slice path, int64_t more_nodes,
                       int64_t more_bytes);
/* After a node has been created, changed or deleted. */
void zk_quota_account(struct zk_tree *t, struct slice path, int64_t more_nodes, int64_t more_bytes);
