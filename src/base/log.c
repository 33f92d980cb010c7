#include "base/log.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    MESSAGE_BYTES_MAX = 1024,
    ESCAPE_BYTES_MAX = sizeof "\\\\xNN" - 1,
};

static const char *const level_names[] = {"debug", "info", "warning", "error"};

/* The process has one stderr, so these are its own too. */
static enum log_level least_level = LOG_LEVEL_INFO;
static bool writes_json;

enum status log_configure(const char *level, const char *format, struct error *err)
{
    size_t chosen = 0;
    while (chosen < ARRAY_LEN(level_names) &&
           strcmp(level ? level : "info", level_names[chosen]) != 0)
        chosen++;
    if (chosen == ARRAY_LEN(level_names))
        return error_set(err, ST_INVALID, "the log level is debug, info, warning or error, not %s",
                         level);
    bool json = format && strcmp(format, "json") == 0;
    if (format && !json && strcmp(format, "text") != 0)
        return error_set(err, ST_INVALID, "the log format is text or json, not %s", format);
    least_level = (enum log_level)chosen;
    writes_json = json;
    return ST_OK;
}

/* Without allocating, since running out of memory is logged too. */
static void escape(char *out, const char *message)
{
    for (const char *c = message; *c; c++) {
        bool printable = *c >= ' ' && *c <= '~';
        if (writes_json && (!printable || *c == '"' || *c == '\\'))
            *out++ = '\\';
        if (printable)
            *out++ = *c;
        else
            out += snprintf(out, ESCAPE_BYTES_MAX, "\\x%02x", (unsigned char)*c);
    }
    *out = '\0';
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level < least_level)
        return;
    char message[MESSAGE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    char escaped[MESSAGE_BYTES_MAX * ESCAPE_BYTES_MAX];
    escape(escaped, message);

    struct timespec now;
    struct tm calendar;
    char seconds[sizeof "2000-01-01T00:00:00"];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    fprintf(stderr,
            writes_json ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"message\":\"%s\"}\n"
                        : "%s.%03ldZ %s %s\n",
            seconds, now.tv_nsec / 1000000, level_names[level], escaped);
}
