/* What lets LevelDB answer for an absent key without reading a block.
 *
 * Its own Bloom filter errs about once in a hundred, and each error reads and checksums a block,
 * which is as large as the values in it. So this one lists a 32-bit hash of each key. */
#pragma once

#include <leveldb/c.h>

leveldb_filterpolicy_t *filter_new(void);
