/* load ADDRESS reads|overwrites KEYS SECONDS [corked]
 *
 * A load from ZooKeeper's own C client, over the keys that `oxbridge-bench --workload=insert` has
 * written. Each completion sends the next request. It is the single-threaded build, since the other
 * spends most of two cores on waking its threads. The client sends each request in packets of its
 * own, unless `corked` has the kernel gather those of one turn. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>
#include <zookeeper/zookeeper.h>

enum {
    CONNECTIONS = 16,
    IN_FLIGHT = 128,
    VALUE_BYTES = 64,
    TIMEOUT_MS = 40000
};

static bool reads;
static bool corked;
static long keys;
static char value[VALUE_BYTES];
static long operations;

static void require(bool condition, const char *failure)
{
    if (!condition) {
        fprintf(stderr, "%s\n", failure);
        _exit(1);
    }
}

static void send_request(zhandle_t *session);

static void written(int code, const struct Stat *stat, const void *session)
{
    require(code == ZOK, zerror(code));
    require(stat->dataLength == VALUE_BYTES, "wrong reply");
    operations++;
    send_request((zhandle_t *)session);
}

static void was_read(int code, const char *data, int len, const struct Stat *stat,
                     const void *session)
{
    (void)data;
    require(code != ZOK || len == VALUE_BYTES, "wrong reply");
    written(code, stat, session);
}

static void send_request(zhandle_t *session)
{
    char path[32];
    snprintf(path, sizeof path, "/b/%09ld", random() % keys);
    int code = reads ? zoo_aget(session, path, 0, was_read, session)
                     : zoo_aset(session, path, value, VALUE_BYTES, -1, written, session);
    require(code == ZOK, zerror(code));
}

static void changed(zhandle_t *session, int type, int state, const char *path, void *context)
{
    (void)type, (void)path, (void)context;
    require(state == ZOO_CONNECTED_STATE, "the connection has been lost");
    for (int i = 0; i < IN_FLIGHT; i++)
        send_request(session);
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void set_cork(int fd, int on)
{
    require(!corked || setsockopt(fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on) == 0, "cannot cork");
}

static void exchange(zhandle_t **sessions)
{
    struct pollfd sockets[CONNECTIONS];
    for (int i = 0; i < CONNECTIONS; i++) {
        int interest;
        struct timeval wait;
        require(zookeeper_interest(sessions[i], &sockets[i].fd, &interest, &wait) == ZOK,
                "cannot connect");
        sockets[i].events = POLLIN | (interest & ZOOKEEPER_WRITE ? POLLOUT : 0);
    }
    poll(sockets, CONNECTIONS, 100);
    for (int i = 0; i < CONNECTIONS; i++) {
        int events = (sockets[i].revents & POLLIN ? ZOOKEEPER_READ : 0) |
                     (sockets[i].revents & POLLOUT ? ZOOKEEPER_WRITE : 0);
        set_cork(sockets[i].fd, 1);
        /* Each call takes one reply. */
        for (int n = 0; events && n < IN_FLIGHT && zookeeper_process(sessions[i], events) == ZOK;
             n++)
            events &= ZOOKEEPER_READ;
        set_cork(sockets[i].fd, 0);
    }
}

int main(int argc, char **argv)
{
    require(argc == 5 || argc == 6, "usage: load ADDRESS reads|overwrites KEYS SECONDS [corked]");
    corked = argc == 6;
    reads = strcmp(argv[2], "reads") == 0;
    keys = strtol(argv[3], NULL, 10);
    require(getrandom(value, sizeof value, 0) == sizeof value, "no random bytes");
    zoo_set_debug_level(ZOO_LOG_LEVEL_ERROR);
    zhandle_t *sessions[CONNECTIONS];
    for (int i = 0; i < CONNECTIONS; i++) {
        sessions[i] = zookeeper_init(argv[1], changed, TIMEOUT_MS, NULL, NULL, 0);
        require(sessions[i] != NULL, "the address is not valid");
    }
    double began_s = now_s();
    while (now_s() < began_s + strtod(argv[4], NULL))
        exchange(sessions);
    printf("{\"operations\":%ld,\"per_second\":%.0f}\n", operations,
           (double)operations / (now_s() - began_s));
    return 0;
}
