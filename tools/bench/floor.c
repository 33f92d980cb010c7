/* Plain blocking calls, with none of oxbridge's own code in the way. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "bench.h"

enum {
    SAMPLES = 3001,
    MESSAGE_BYTES = 128
};

static int compare_times(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool median_of(bool (*step)(int fd), int fd, uint64_t *median_us)
{
    uint64_t times_us[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++) {
        uint64_t began_us = clock_monotonic_us();
        if (!step(fd))
            return false;
        times_us[i] = clock_monotonic_us() - began_us;
    }
    qsort(times_us, SAMPLES, sizeof *times_us, compare_times);
    *median_us = times_us[SAMPLES / 2];
    return true;
}

static bool give(int fd)
{
    static const uint8_t message[MESSAGE_BYTES];
    return write(fd, message, sizeof message) == sizeof message;
}

static bool take(int socket)
{
    uint8_t message[MESSAGE_BYTES];
    return recv(socket, message, sizeof message, MSG_WAITALL) == sizeof message;
}

static bool write_and_sync(int fd)
{
    return give(fd) && fdatasync(fd) == 0;
}

static bool round_trip(int socket)
{
    return give(socket) && take(socket);
}

static void echo(void *listener)
{
    int socket = accept(*(int *)listener, NULL, NULL);
    while (socket >= 0 && take(socket) && give(socket))
        continue;
    if (socket >= 0)
        close(socket);
}

static enum status time_syncs(const char *directory, struct floor *floor, struct error *err)
{
    struct arena memory = {0};
    char *path = (char *)file_join(&memory, directory, "floor-XXXXXX");
    int fd = mkstemp(path);
    bool timed = fd >= 0 && median_of(write_and_sync, fd, &floor->sync_us) &&
                 lseek(fd, 0, SEEK_SET) == 0 &&
                 median_of(write_and_sync, fd, &floor->sync_in_place_us);
    if (!timed)
        error_set(err, ST_IO, "cannot write in %s: %s", directory, strerror(errno));
    if (fd >= 0) {
        unlink(path);
        close(fd);
    }
    arena_fini(&memory);
    return timed ? ST_OK : ST_IO;
}

static enum status time_round_trip(uint64_t *median_us, struct error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    uv_thread_t thread;
    bool started =
        listener >= 0 && client >= 0 && bind(listener, (struct sockaddr *)&address, len) == 0 &&
        listen(listener, 1) == 0 && getsockname(listener, (struct sockaddr *)&address, &len) == 0 &&
        connect(client, (struct sockaddr *)&address, len) == 0 &&
        uv_thread_create(&thread, echo, &listener) == 0;
    bool timed = started && median_of(round_trip, client, median_us);
    if (!timed)
        error_set(err, ST_IO, "cannot use the loopback interface: %s", strerror(errno));
    if (client >= 0)
        close(client);
    if (started)
        uv_thread_join(&thread);
    if (listener >= 0)
        close(listener);
    return timed ? ST_OK : ST_IO;
}

enum status floor_measure(const char *directory, struct floor *floor, struct error *err)
{
    return time_syncs(directory, floor, err) ? err->status
                                             : time_round_trip(&floor->round_trip_us, err);
}
