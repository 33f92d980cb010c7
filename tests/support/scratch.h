/* A directory that a test may fill. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

struct scratch {
    char path[256];
};

static inline struct scratch scratch_make(void)
{
    struct scratch s;
    snprintf(s.path, sizeof s.path, "%s/oxbridge-test-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!mkdtemp(s.path))
        abort();
    return s;
}

static inline int scratch_remove_entry(const char *path, const struct stat *facts, int kind,
                                       struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static inline void scratch_remove(const struct scratch *s)
{
    nftw(s->path, scratch_remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
