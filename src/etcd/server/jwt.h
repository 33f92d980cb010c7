/* JSON Web Tokens with etcd's claims, so that it and we accept each other's. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"
#include "base/error.h"

enum {
    JWT_TTL_MS_DEFAULT = 300000
};

struct jwt_options {
    const char *method; /* HS, RS, PS or ES with 256, 384 or 512, or EdDSA */
    const char *private_key_file;
    const char *public_key_file; /* alone, it can only verify */
    uint64_t ttl_ms;
};

struct jwt_claims {
    struct slice user;
    int64_t revision;
    int64_t expires_s;
};

struct jwt;

/* Reads the key file; NULL on failure. It borrows `options->method`. */
struct jwt *jwt_new(const struct jwt_options *options, struct error *err);
/* Takes NULL. */
void jwt_free(struct jwt *j);

/* The user's name is UTF-8. False without a private key. */
bool jwt_sign(const struct jwt *j, const struct jwt_claims *claims, struct buf *out);
/* Does not look at the time. */
bool jwt_verify(const struct jwt *j, struct slice token, struct arena *memory,
                struct jwt_claims *claims);
/* Whom it claims to be from, whoever has signed it. False if it is no JWT. */
bool jwt_read_unverified(struct slice token, struct arena *memory, struct jwt_claims *claims);
/* The same for a private key and its public one. It is secret if the method is HS. */
void jwt_write_verifying_key(const struct jwt *j, struct buf *out);
