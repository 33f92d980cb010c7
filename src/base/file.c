#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    READ_BYTES = 16 * KIB
};

static enum status failed(struct error *err, const char *action, const char *path)
{
    enum status status = errno == ENOSPC ? ST_NO_SPACE : errno == ENOENT ? ST_NOT_FOUND : ST_IO;
    return error_set(err, status, "cannot %s %s: %s", action, path, strerror(errno));
}

enum status file_read(const char *path, size_t bytes_max, struct buf *out, struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return failed(err, "read", path);
    size_t start = out->len;
    while (!feof(file) && !ferror(file) && out->len - start <= bytes_max) {
        size_t count = fread(buf_reserve(out, READ_BYTES), 1, READ_BYTES, file);
        out->len += count;
    }
    enum status status = ferror(file) ? failed(err, "read", path) : ST_OK;
    fclose(file);
    if (out->len - start > bytes_max)
        return error_set(err, ST_TOO_LARGE, "%s is over the limit of %zu bytes", path, bytes_max);
    return status;
}

enum status file_read_text(const char *path, size_t bytes_max, struct buf *out, struct error *err)
{
    const struct slice mark = SLICE("\xef\xbb\xbf");
    out->len = 0;
    if (file_read(path, bytes_max, out, err) != ST_OK)
        return err->status;
    if (!text_is_utf8(buf_slice(out)) || memchr(out->data, 0, out->len))
        return error_set(err, ST_INVALID, "%s is not UTF-8 text: save it as UTF-8", path);
    if (slice_starts_with(buf_slice(out), mark))
        buf_consume(out, mark.len);
    *buf_reserve(out, 1) = 0;
    return ST_OK;
}

static bool sync_parent(const char *path)
{
    char *copy = xstrdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    if (fd < 0)
        return false;
    bool synced = fsync(fd) == 0;
    close(fd);
    return synced;
}

static bool write_and_sync(const char *path, struct slice bytes)
{
    FILE *file = fopen(path, "wbe");
    if (!file)
        return false;
    bool written = fwrite(bytes.data, 1, bytes.len, file) == bytes.len && fflush(file) == 0 &&
                   fsync(fileno(file)) == 0;
    return fclose(file) == 0 && written;
}

enum status file_replace(const char *path, struct slice bytes, struct error *err)
{
    struct buf name = {0};
    buf_printf(&name, "%s.new", path);
    const char *temporary = (const char *)name.data;
    enum status status = ST_OK;
    if (!write_and_sync(temporary, bytes) || rename(temporary, path) != 0 || !sync_parent(path)) {
        status = failed(err, "write", path);
        unlink(temporary);
    }
    buf_fini(&name);
    return status;
}

enum status file_make_directories(const char *path, struct error *err)
{
    char *prefix = xstrdup(path);
    enum status status = ST_OK;
    for (size_t end = 1; end <= strlen(path) && status == ST_OK; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        prefix[end] = '\0';
        if (mkdir(prefix, 0700) == 0 ? !sync_parent(prefix) : errno != EEXIST)
            status = failed(err, "create", prefix);
        prefix[end] = path[end];
    }
    free(prefix);
    return status;
}
