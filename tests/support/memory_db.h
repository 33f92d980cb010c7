/* Linked into a program, this takes the place of LevelDB's data functions with a sorted array, so
 * that the real shard code runs with no files. An iterator does not outlast a write. */
#pragma once

#include <leveldb/c.h>

/* What it holds now, to be read. Close it with leveldb_close, before the original. */
leveldb_t *memory_db_copy(const leveldb_t *db);
