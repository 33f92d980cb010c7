/* A mirror's effects. Each says how a node stood at some moment, and neither parents nor sessions
 * need have come first. No watch fires, since clients hear from the source. */
#include "zk/model/internal.h"

static void set_owner(struct zk_tree *t, struct znode *n, int64_t owner)
{
    int64_t before = n->applied.owner;
    zk_node_set_owner(t, n, owner);
    /* Without an ephemeral, nothing shows that the session lives. */
    struct zk_session *s = zk_owner_is_session(before) ? zk_find_session(t, before) : NULL;
    if (s && !s->ephemerals.count) {
        s->applied.open = false;
        zk_release_session_if_unused(t, s);
    }
}

/* Makes it and those above it if they are missing, as stand-ins until they are copied. */
static struct znode *find_or_imply(struct zk_tree *t, struct slice path)
{
    struct znode *n = zk_find(t, path);
    if (n)
        return n;
    n = t->root;
    for (size_t end = 2; end <= path.len; end++) {
        if (end < path.len && path.data[end] != '/')
            continue;
        struct znode *parent = n;
        if ((n = zk_find(t, slice_of(path.data, end))))
            continue;
        n = zk_hold(t, slice_of(path.data, end));
        zk_node_add(t, n,
                    &(struct zk_attributes){.acl = acl_intern(&t->acls, (struct slice){0}),
                                            .implied = true},
                    SLICE(""));
        zk_node_link(parent, n);
    }
    return n;
}

bool zk_apply_copy(struct zk_tree *t, struct jute_reader *in)
{
    struct zk_copy_effect e;
    const struct zk_node_item *item = &e.node;
    struct acl *acl = zk_copy_effect_decode(in, &e) && zk_path_valid(item->path)
                          ? acl_intern(&t->acls, item->acl)
                          : NULL;
    if (!acl)
        return false;
    struct znode *n = find_or_imply(t, item->path);
    struct zk_attributes *a = &n->applied;
    zk_image_preserve(t, n);
    if (zk_owner_is_session(item->owner) && !zk_find_session(t, item->owner))
        zk_hold_session(t, item->owner)->applied =
            (struct zk_session_state){true, e.session_timeout_ms, 0};
    if (item->owner != a->owner && (item->owner || item->czxid != a->czxid))
        set_owner(t, n, item->owner);
    acl_release(&t->acls, e.keeps_acl ? acl : a->acl);
    if (a->implied || item->mzxid != a->mzxid || !slice_equal(item->data, zk_node_data(n)))
        table_changed(&t->model.table, &n->record);
    zk_node_set_data(t, n, item->data);
    *a = (struct zk_attributes){.acl = e.keeps_acl ? a->acl : acl,
                                .czxid = item->czxid,
                                .mzxid = item->mzxid,
                                .pzxid = item->pzxid,
                                .ctime = item->ctime,
                                .mtime = item->mtime,
                                .owner = a->owner,
                                .version = item->version,
                                .aversion = item->aversion,
                                .cversion = item->cversion,
                                .child_count = a->child_count,
                                .data_len = a->data_len,
                                .image = a->image};
    return true;
}

bool zk_apply_prune(struct zk_tree *t, struct slice path)
{
    struct znode *top = zk_path_valid(path) && !zk_path_built_in(path) ? zk_find(t, path) : NULL;
    for (struct znode *n = top; n;) {
        while (n->first_child)
            n = n->first_child;
        struct znode *next = n == top ? NULL : n->parent;
        zk_image_preserve(t, n);
        table_changed(&t->model.table, &n->record);
        set_owner(t, n, 0);
        zk_node_remove(t, n);
        n = next;
    }
    return path.data != NULL;
}

bool zk_apply_inherit(struct zk_tree *t, struct jute_reader *in)
{
    struct zk_session_item item;
    if (!zk_session_item_decode(in, &item))
        return false;
    /* One that is away from one proxy may be connected to another. */
    if (item.attachment || !zk_find_session(t, item.id))
        zk_hold_session(t, item.id)->applied =
            (struct zk_session_state){true, item.timeout_ms, item.attachment};
    return true;
}
