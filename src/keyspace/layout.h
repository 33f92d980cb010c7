/* Where a keyspace keeps what in the store, and the seal on its own values.
 *
 *   __oxbridge/claims                         every keyspace's name, prefix and secret
 *   __oxbridge/NAME/journal/e-SEQUENCE        on the shard of __oxbridge/NAME/journal
 *   __oxbridge/NAME/manifest/SEQUENCE         on that shard too
 *   __oxbridge/NAME/chunk/SEQUENCE-EPOCH-N    on the shard of its own key
 *   __oxbridge/~escaped/NAME/HEX              the record of a key that Oxia cannot hold
 *   PREFIX + KEY                              every other record */
#pragma once

#include "protocols/keyspace.jute.h"
#include "store/store.h"

#define LAYOUT_CLAIMS_KEY SLICE("__oxbridge/claims")
/* In either sorting, these bound the journals, manifests and chunks, and no record. */
#define LAYOUT_BULK_START SLICE("__oxbridge/!/x/x")
#define LAYOUT_BULK_END SLICE("__oxbridge/{/x/x")

struct layout {
    const char *name;
    struct slice prefix;
    struct slice partition;    /* of the journal and the manifests */
    struct slice entry_prefix; /* the journal's sequence key */
    struct slice escape_prefix;
    struct slice identity_prefix; /* of everything that the keyspace writes */
};

void layout_init(struct layout *l, struct arena *memory, const char *name, struct slice prefix);

struct slice layout_entry_key(const struct layout *l, struct arena *memory, int64_t sequence);
struct slice layout_manifest_key(const struct layout *l, struct arena *memory, int64_t sequence);
struct slice layout_chunk_key(const struct layout *l, struct arena *memory,
                              const struct keyspace_position *position, int32_t number);
/* The number that ends an entry's key; 0 if it is no such key. */
int64_t layout_entry_sequence(const struct layout *l, struct slice key);

struct slice layout_record_key(const struct layout *l, struct arena *memory, struct slice key);
/* The reverse, borrowed from `record_key` or `scratch`; false if it is not this keyspace's. */
bool layout_model_key(const struct layout *l, struct slice record_key, struct buf *scratch,
                      struct slice *key);

/* Begin on an empty buffer, append the contents, and end. */
void seal_begin(struct buf *out);
void seal_end(struct buf *out);
/* Fails with ST_BAD_FORMAT or ST_CORRUPT. */
enum status seal_open(struct slice sealed, struct slice *contents, struct error *err);
