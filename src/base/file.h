/* Whole small files. These block, so they are for start-up and for threads of their own. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends the file's bytes. */
enum status file_read(const char *path, size_t bytes_max, struct buf *out, struct error *err);
/* The same without the byte order mark that some editors write. A NUL follows the text. */
enum status file_read_text(const char *path, size_t bytes_max, struct buf *out, struct error *err);

/* Durably, and so that a crash leaves either the old file or the new one. */
enum status file_replace(const char *path, struct slice bytes, struct error *err);
/* Durably, with any missing parents. */
enum status file_make_directories(const char *path, struct error *err);
