#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum {
    MESSAGE_BYTES_MAX = 1024,
    ESCAPE_BYTES = 4
};

void log_line(const char *level, const char *format, ...)
{
    char message[MESSAGE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char escaped[MESSAGE_BYTES_MAX * ESCAPE_BYTES];
    size_t len = 0;
    for (const char *c = message; *c; c++) {
        if (*c >= ' ' && *c <= '~')
            escaped[len++] = *c;
        else
            len += (size_t)snprintf(escaped + len, ESCAPE_BYTES + 1, "\\x%02x", (unsigned char)*c);
    }

    struct timespec now;
    struct tm calendar;
    char seconds[sizeof "2000-01-01T00:00:00"];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    fprintf(stderr, "%s.%03ldZ %s %.*s\n", seconds, now.tv_nsec / 1000000, level, (int)len,
            escaped);
}
