/* What lets LevelDB answer for an absent key without reading a block.
 *
 * Its own Bloom filter errs about once in a hundred. Absent records often fall beside a journal
 * entry or a chunk, whose block is a megabyte, and checksumming those took half of an import's
 * time. So this one lists a 32-bit hash of each key. */
#pragma once

#include <leveldb/c.h>

leveldb_filterpolicy_t *filter_new(void);
