/* Errors are values: a code for the program, and a message that names the object and the cause. */
#pragma once

#include "base/util.h"

enum status {
    ST_OK,
    ST_NOT_FOUND,
    ST_CONFLICT,    /* the expected version did not match */
    ST_NO_SESSION,  /* the store session has ended */
    ST_INVALID,     /* the request or setting makes no sense */
    ST_TOO_LARGE,   /* past a stated limit */
    ST_DENIED,      /* the credentials do not allow it */
    ST_IN_USE,      /* another process holds it */
    ST_BAD_FORMAT,  /* a format version that this release cannot read */
    ST_CORRUPT,     /* stored bytes are damaged or missing */
    ST_NO_SPACE,    /* the disk is full */
    ST_IO,          /* any other failure of a disk or socket */
    ST_UNAVAILABLE, /* cannot be served now; may work later */
    ST_UNKNOWN,     /* a write that may or may not take effect */
    ST_CLOSED,      /* shutting down */
};

enum {
    ERROR_MESSAGE_BYTES = 508
};

struct error {
    enum status status;
    char message[ERROR_MESSAGE_BYTES]; /* cut short if need be */
};

/* Both return the error's status. */
enum status error_set(struct error *err, enum status status, const char *format, ...)
    PRINTF_LIKE(3);
/* Puts "context: " before the message. */
enum status error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2);
