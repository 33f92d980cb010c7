/* Znode paths. */
#pragma once

#include "base/slice.h"

bool zk_path_valid(struct slice path);
/* False unless it has a slash and no NUL. The parent of "/a" is "/". */
bool zk_path_parent(struct slice path, struct slice *parent);
struct slice zk_path_name(struct slice path);
/* The root, /zookeeper, and its quota and config. */
bool zk_path_built_in(struct slice path);
