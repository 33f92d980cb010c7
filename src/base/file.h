/* Whole files. These block, so they are for start-up and for threads of their own. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/error.h"

/* Appends the file's bytes. ST_NOT_FOUND if it is absent, ST_TOO_LARGE past `bytes_max`. */
enum status file_read(const char *path, size_t bytes_max, struct buf *out, struct error *err);
/* Replaces `out` with the file's text, less the byte order mark that some editors write. A NUL
 * follows it. ST_INVALID if it is not UTF-8, or has a zero byte. */
enum status file_read_text(const char *path, size_t bytes_max, struct buf *out, struct error *err);

/* Durably, and so that a crash leaves either the old file or the new one. */
enum status file_replace(const char *path, struct slice bytes, struct error *err);
/* Makes a new name durable. On failure it sets errno. */
bool file_sync_parent(const char *path);
/* Durably, with any missing parents. */
enum status file_make_directories(const char *path, struct error *err);

/* A file of any size, mapped for reading. It must not shrink meanwhile. */
enum status file_map(const char *path, struct slice *bytes, struct error *err);
void file_unmap(struct slice bytes);

bool file_exists(const char *path);
bool file_is_directory(const char *path);
/* Whether some process has it open for writing. Only its owner and root can tell. */
bool file_seems_in_use(const char *path);
/* DIRECTORY/NAME. */
const char *file_join(struct arena *memory, const char *directory, const char *name);

struct file_names {
    const char **items;
    size_t count;
};
/* Those that do not start with a dot, in byte order. */
enum status file_list(const char *directory, struct arena *memory, struct file_names *names,
                      struct error *err);
