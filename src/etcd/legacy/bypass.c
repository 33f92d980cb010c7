/* etcd lists no clients, so one that bypasses the proxies shows only by its puts: a revision has
 * one, and no relay claims it in time. Deletes say nothing, since leases expire. */
#include <inttypes.h>

#include "base/memory.h"
#include "etcd/legacy/mirror.h"

enum {
    RING = 1 << 22,
    CLAIM_MS = 1500,
    REMEMBERED_MS = 10000,
    HAS_PUT = 1,
    CLAIMED = 2,
};

static void flag(struct etcd_mirror *m, int64_t revision, uint8_t bit)
{
    if (m->revisions && revision > m->judged && revision <= m->judged + RING)
        m->revisions[revision % RING] |= bit;
}

/* The Lock and Election services make these without saying at which revision. */
static bool is_contender(const struct etcd_version_item *v)
{
    char suffix[24];
    size_t len = (size_t)snprintf(suffix, sizeof suffix, "/%" PRIx64, v->lease);
    return v->lease && v->key.len >= len &&
           slice_equal(slice_skip(v->key, v->key.len - len), slice_of(suffix, len));
}

void etcd_bypass_saw(struct etcd_mirror *m, const struct etcd_version_item *version)
{
    if (version->version && !is_contender(version))
        flag(m, version->mod_revision, HAS_PUT);
}

void etcd_bypass_claim(struct etcd_mirror *m, int64_t revision)
{
    flag(m, revision, CLAIMED);
}

void etcd_bypass_advance(struct etcd_mirror *m)
{
    uint64_t now_ms = legacy_now_ms(m->legacy);
    if (!m->legacy->mirror.caught_up || now_ms < m->judge_ms)
        return;
    if (!m->revisions) {
        m->revisions = xcalloc(RING, 1);
        m->judged = m->heard;
    }
    for (; m->judged < m->judge_next; m->judged++) {
        uint8_t *flags = &m->revisions[(m->judged + 1) % RING];
        /* At first, claims may have come before there was a place for them. */
        if (*flags == HAS_PUT && m->judgements > 2) {
            m->bypassed_revision = m->judged + 1;
            m->bypassed_ms = now_ms;
        }
        *flags = 0;
    }
    m->judgements++;
    m->judge_next = m->heard;
    m->judge_ms = now_ms + CLAIM_MS;
}

void etcd_bypass_examine(const struct etcd_mirror *m, struct findings *f)
{
    if (m->bypassed_ms && legacy_now_ms(m->legacy) < m->bypassed_ms + REMEMBERED_MS)
        findings_add(f, f->ignore_bypass ? &f->warnings : &f->blockers,
                     "revision %" PRId64 " came through no proxy, so a client bypasses them: point "
                     "it here, or give --ignore-bypass",
                     m->bypassed_revision);
    else
        findings_add(f, &f->warnings,
                     "etcd lists no clients, so one that bypasses the proxies shows only while it "
                     "puts keys");
}
