#include "etcd/server/intervals.h"

static bool precedes(const struct interval *a, const struct interval *b)
{
    int order = slice_compare(a->range.start, b->range.start);
    return order ? order < 0 : (uintptr_t)a < (uintptr_t)b;
}

/* No key of the range is above this, unless it is unbounded. */
static struct slice limit_of(const struct interval *node)
{
    return node->range.end.len ? node->range.end : node->range.start;
}

static void consider(struct interval *node, const struct interval *child)
{
    if (child && !key_range_unbounded(node->farthest->range) &&
        (key_range_unbounded(child->farthest->range) ||
         slice_compare(limit_of(child->farthest), limit_of(node->farthest)) > 0))
        node->farthest = child->farthest;
}

static struct interval *refresh(struct interval *node)
{
    node->farthest = node;
    consider(node, node->left);
    consider(node, node->right);
    return node;
}

static struct interval *join(struct interval *lower, struct interval *upper)
{
    if (!lower || !upper)
        return lower ? lower : upper;
    if (lower->priority > upper->priority) {
        lower->right = join(lower->right, upper);
        return refresh(lower);
    }
    upper->left = join(lower, upper->left);
    return refresh(upper);
}

/* Into what precedes `at` and what follows it, leaving `at` itself out. */
static void split(struct interval *tree, const struct interval *at, struct interval **lower,
                  struct interval **upper)
{
    if (!tree || tree == at) {
        *lower = tree ? tree->left : NULL;
        *upper = tree ? tree->right : NULL;
    } else if (precedes(tree, at)) {
        split(tree->right, at, &tree->right, upper);
        *lower = refresh(tree);
    } else {
        split(tree->left, at, lower, &tree->left);
        *upper = refresh(tree);
    }
}

void intervals_insert(struct interval **root, struct interval *node)
{
    struct interval *lower;
    struct interval *upper;
    split(*root, node, &lower, &upper);
    node->left = node->right = NULL;
    *root = join(join(lower, refresh(node)), upper);
}

void intervals_remove(struct interval **root, const struct interval *node)
{
    struct interval *lower;
    struct interval *upper;
    split(*root, node, &lower, &upper);
    *root = join(lower, upper);
}

void intervals_find(struct interval *root, struct slice key,
                    void (*found)(struct interval *, void *context), void *context)
{
    for (struct interval *node = root; node; node = node->right) {
        if (!key_range_unbounded(node->farthest->range) &&
            slice_compare(key, limit_of(node->farthest)) > 0)
            return;
        intervals_find(node->left, key, found, context);
        if (slice_compare(key, node->range.start) < 0)
            return;
        if (key_range_reaches(node->range, key))
            found(node, context);
    }
}
