/* Preloaded into a server. It notes how much of each file has been synced, and at the sync numbered
 * $POWER_LOSS_AT kills the process instead, so that a test can drop all the rest.
 *
 * The note is a line "INODE BYTES" in $POWER_LOSS_NOTES/synced. A link to the file beside it keeps
 * the inode from being used again. Segments are also written in place, so INODE.copy keeps their
 * bytes. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static void copy_if_segment(const char *from, const char *note, off_t size)
{
    char name[PATH_MAX] = "";
    if (readlink(from, name, sizeof name - 1) < 0 || !strstr(name, ".values"))
        return;
    char copy[PATH_MAX];
    snprintf(name, sizeof name, "%s.partial", note);
    snprintf(copy, sizeof copy, "%s.copy", note);
    int in = open(from, O_RDONLY | O_CLOEXEC);
    int out = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (sendfile(out, in, NULL, (size_t)size) != size || close(in) || close(out) ||
        rename(name, copy))
        abort();
}

static int note_sync(int fd)
{
    static atomic_long count;
    const char *notes = getenv("POWER_LOSS_NOTES");
    const char *fatal = getenv("POWER_LOSS_AT");
    struct stat file;
    if (!notes || !fatal || fstat(fd, &file) != 0)
        abort();
    if (atomic_fetch_add(&count, 1) + 1 >= strtol(fatal, NULL, 10))
        raise(SIGKILL);
    if (!S_ISREG(file.st_mode))
        return 0;
    char from[PATH_MAX];
    char to[PATH_MAX];
    snprintf(from, sizeof from, "/proc/self/fd/%d", fd);
    snprintf(to, sizeof to, "%s/%ju", notes, (uintmax_t)file.st_ino);
    (void)!linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW); /* fails after the first */
    copy_if_segment(from, to, file.st_size);
    snprintf(to, sizeof to, "%s/synced", notes);
    int list = open(to, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (dprintf(list, "%ju %jd\n", (uintmax_t)file.st_ino, (intmax_t)file.st_size) < 0)
        abort();
    return close(list);
}

int fsync(int fd)
{
    return note_sync(fd);
}

int fdatasync(int fildes)
{
    return note_sync(fildes);
}
