/* One section of a JAAS file. */
#pragma once

#include "base/settings.h"

struct jaas {
    struct assignment *options; /* of all its login modules */
    size_t count;
};

/* `section` is "Server" or "Client". The options live in `memory`. Fails if there are none. */
enum status jaas_read(struct jaas *j, const char *path, const char *section, struct arena *memory,
                      struct error *err);
/* NULL if absent. */
const char *jaas_option(const struct jaas *j, const char *name);
