/* One line an event on stderr, from any thread. Bytes that are not printable ASCII are written as
 * \xNN, so a client's text cannot forge a line or drive a terminal. */
#pragma once

#include "base/error.h"
#include "base/util.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
};

/* Before any thread is started. `level` is the least that is written: debug, info, warning or
 * error. `format` is text or json. NULL means the default, which is info and text. Any other word
 * is ST_INVALID, and changes nothing. */
enum status log_configure(const char *level, const char *format, struct error *err);

void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_debug(...) log_line(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
