/* One line an event on stderr, from any thread. Bytes that are not printable ASCII are written as
 * \xNN, so a client's text cannot forge a line or drive a terminal. */
#pragma once

#include "base/util.h"

void log_line(const char *level, const char *format, ...) PRINTF_LIKE(2);

#define log_info(...) log_line("info", __VA_ARGS__)
#define log_warning(...) log_line("warning", __VA_ARGS__)
#define log_error(...) log_line("error", __VA_ARGS__)
