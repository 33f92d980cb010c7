#include <criterion/criterion.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"

static char written[8 * KIB];

static void log_at_each_level(const char *message)
{
    FILE *sink = tmpfile();
    int kept = dup(STDERR_FILENO);
    cr_assert(sink && kept >= 0);
    dup2(fileno(sink), STDERR_FILENO);
    log_debug("%s", message);
    log_info("%s", message);
    log_warning("%s", message);
    log_error("%s", message);
    dup2(kept, STDERR_FILENO);
    ssize_t len = pread(fileno(sink), written, sizeof written - 1, 0);
    cr_assert_geq(len, 0);
    written[len] = '\0';
    close(kept);
    fclose(sink);
}

Test(log, lines_below_the_level_are_left_out)
{
    struct error err;
    log_at_each_level("x");
    cr_assert(!strstr(written, "debug") && strstr(written, "Z info x\n"));
    cr_assert_eq(log_configure("warning", NULL, &err), ST_OK);
    log_at_each_level("x");
    cr_assert(!strstr(written, "info") && strstr(written, "Z warning x\n"));
    cr_assert_eq(log_configure("debug", "text", &err), ST_OK);
    log_at_each_level("a\nb");
    cr_assert(strstr(written, "Z debug a\\x0ab\n"));
}

Test(log, json_holds_any_bytes)
{
    struct error err;
    cr_assert_eq(log_configure("error", "json", &err), ST_OK);
    log_at_each_level("\"}\n\\\xff");
    json_t *line = json_loads(written, 0, NULL);
    cr_assert(line, "%s", written);
    cr_assert_str_eq(json_string_value(json_object_get(line, "level")), "error");
    cr_assert_str_eq(json_string_value(json_object_get(line, "message")), "\"}\\x0a\\\\xff");
    json_decref(line);

    char longest[2 * KIB] = {0};
    memset(longest, '\n', sizeof longest - 1);
    log_at_each_level(longest);
    line = json_loads(written, 0, NULL);
    cr_assert(line, "%s", written);
    json_decref(line);
}

Test(log, an_unknown_word_is_refused)
{
    struct error err;
    cr_assert_eq(log_configure("loud", NULL, &err), ST_INVALID);
    cr_assert(strstr(err.message, "loud"));
    cr_assert_eq(log_configure(NULL, "xml", &err), ST_INVALID);
    cr_assert(strstr(err.message, "xml"));
}
