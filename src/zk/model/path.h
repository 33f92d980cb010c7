/* Znode paths. */
#pragma once

#include "base/slice.h"

bool zk_path_valid(struct slice path);
/* False unless it has a slash and no NUL. The parent of "/a" is "/". */
bool zk_path_parent(struct slice path, struct slice *parent);
struct slice zk_path_name(struct slice path);
/* What a migration keeps in the legacy cluster: one for cutover, and one for reverse writes. The
 * second has the scope's suffix. */
#define ZK_CUTOVER_MARKER "/zookeeper/oxbridge"
#define ZK_REVERSE_MARKER ZK_CUTOVER_MARKER "-reverse"

static inline bool zk_path_is_marker(struct slice path)
{
    return slice_equal(path, SLICE(ZK_CUTOVER_MARKER)) ||
           slice_starts_with(path, SLICE(ZK_REVERSE_MARKER));
}

/* The root, /zookeeper, and its quota and config. */
bool zk_path_built_in(struct slice path);
