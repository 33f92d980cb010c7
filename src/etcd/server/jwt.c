#include "etcd/server/jwt.h"

#include <math.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    KEY_FILE_BYTES_MAX = 1 * MIB
};

struct jwt {
    const char *method;
    const EVP_MD *digest; /* NULL for EdDSA */
    int key_type;
    EVP_PKEY *key;
};

static bool choose_method(struct jwt *j)
{
    static const struct {
        const char *prefix;
        int key_type;
    } families[] = {
        {"HS", EVP_PKEY_HMAC}, {"RS", EVP_PKEY_RSA}, {"PS", EVP_PKEY_RSA}, {"ES", EVP_PKEY_EC}};
    j->key_type = EVP_PKEY_ED25519;
    for (size_t i = 0; i < ARRAY_LEN(families); i++) {
        if (strncmp(j->method, families[i].prefix, 2) != 0)
            continue;
        const char *bits = j->method + 2;
        j->key_type = families[i].key_type;
        j->digest = strcmp(bits, "256") == 0   ? EVP_sha256()
                    : strcmp(bits, "384") == 0 ? EVP_sha384()
                    : strcmp(bits, "512") == 0 ? EVP_sha512()
                                               : NULL;
    }
    return j->digest || strcmp(j->method, "EdDSA") == 0;
}

static EVP_PKEY *parse_key(const struct jwt *j, struct slice bytes, bool private)
{
    if (j->key_type == EVP_PKEY_HMAC)
        return private ? EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, NULL, bytes.data, bytes.len)
                       : NULL;
    BIO *in = BIO_new_mem_buf(bytes.data, (int)bytes.len);
    EVP_PKEY *key = private ? PEM_read_bio_PrivateKey(in, NULL, NULL, "")
                            : PEM_read_bio_PUBKEY(in, NULL, NULL, NULL);
    BIO_free(in);
    ERR_clear_error();
    return key;
}

static EVP_PKEY *read_key(const struct jwt *j, const char *path, bool private, struct error *err)
{
    struct buf bytes = {0};
    EVP_PKEY *key = NULL;
    if (file_read(path, KEY_FILE_BYTES_MAX, &bytes, err) == ST_OK) {
        key = parse_key(j, buf_slice(&bytes), private);
        if (key && j->key_type != EVP_PKEY_HMAC && EVP_PKEY_get_base_id(key) != j->key_type) {
            EVP_PKEY_free(key);
            key = NULL;
        }
        if (!key)
            error_set(err, ST_INVALID, "%s holds no %s key for %s", path,
                      private ? "private" : "public", j->method);
    }
    buf_fini(&bytes);
    return key;
}

struct jwt *jwt_new(const struct jwt_options *options, struct error *err)
{
    struct jwt *j = xcalloc(1, sizeof *j);
    j->method = options->method;
    bool private = options->private_key_file != NULL;
    if (choose_method(j))
        j->key = read_key(j, private ? options->private_key_file : options->public_key_file,
                          private, err);
    else
        error_set(err, ST_INVALID, "there is no JWT signing method \"%s\"", j->method);
    if (j->key)
        return j;
    free(j);
    return NULL;
}

void jwt_free(struct jwt *j)
{
    if (j)
        EVP_PKEY_free(j->key);
    free(j);
}

static EVP_MD_CTX *begin(const struct jwt *j, bool signing)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY_CTX *key = NULL;
    (signing ? EVP_DigestSignInit : EVP_DigestVerifyInit)(context, &key, j->digest, NULL, j->key);
    if (j->method[0] == 'P') {
        EVP_PKEY_CTX_set_rsa_padding(key, RSA_PKCS1_PSS_PADDING);
        EVP_PKEY_CTX_set_rsa_pss_saltlen(key,
                                         signing ? RSA_PSS_SALTLEN_DIGEST : RSA_PSS_SALTLEN_AUTO);
    }
    return context;
}

/* A token holds an ECDSA signature as two numbers of fixed width, and OpenSSL as DER. */
static void flatten_ecdsa(const struct jwt *j, struct buf *signature)
{
    int width = (EVP_PKEY_get_bits(j->key) + 7) / 8;
    const uint8_t *der = signature->data;
    ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &der, (long)signature->len);
    signature->len = 0;
    BN_bn2binpad(ECDSA_SIG_get0_r(pair), buf_extend(signature, (size_t)width), width);
    BN_bn2binpad(ECDSA_SIG_get0_s(pair), buf_extend(signature, (size_t)width), width);
    ECDSA_SIG_free(pair);
}

static void unflatten_ecdsa(struct buf *signature)
{
    int width = (int)signature->len / 2;
    ECDSA_SIG *pair = ECDSA_SIG_new();
    ECDSA_SIG_set0(pair, BN_bin2bn(signature->data, width, NULL),
                   BN_bin2bn(signature->data + width, width, NULL));
    signature->len = 0;
    uint8_t *der = buf_extend(signature, (size_t)i2d_ECDSA_SIG(pair, NULL));
    i2d_ECDSA_SIG(pair, &der);
    ECDSA_SIG_free(pair);
}

static bool sign(const struct jwt *j, struct slice text, struct buf *signature)
{
    EVP_MD_CTX *context = begin(j, true);
    size_t len = MAX((size_t)EVP_PKEY_get_size(j->key), EVP_MAX_MD_SIZE);
    bool made =
        EVP_DigestSign(context, buf_reserve(signature, len), &len, text.data, text.len) == 1;
    signature->len = made ? len : 0;
    EVP_MD_CTX_free(context);
    ERR_clear_error();
    if (made && j->key_type == EVP_PKEY_EC)
        flatten_ecdsa(j, signature);
    return made;
}

static bool signed_by_us(const struct jwt *j, struct slice text, struct buf *signature)
{
    if (j->key_type == EVP_PKEY_HMAC) {
        struct buf expected = {0};
        bool same = sign(j, text, &expected) && expected.len == signature->len &&
                    CRYPTO_memcmp(expected.data, signature->data, expected.len) == 0;
        buf_fini(&expected);
        return same;
    }
    if (j->key_type == EVP_PKEY_EC)
        unflatten_ecdsa(signature);
    EVP_MD_CTX *context = begin(j, false);
    bool valid =
        EVP_DigestVerify(context, signature->data, signature->len, text.data, text.len) == 1;
    EVP_MD_CTX_free(context);
    ERR_clear_error();
    return valid;
}

static void write_part(struct buf *out, json_t *object)
{
    struct buf text = {0};
    buf_append_json(&text, object);
    text_to_base64(out, buf_slice(&text), true);
    buf_fini(&text);
}

bool jwt_sign(const struct jwt *j, const struct jwt_claims *claims, struct buf *out)
{
    write_part(out, json_pack("{ss ss}", "alg", j->method, "typ", "JWT"));
    buf_printf(out, ".");
    write_part(out, json_pack("{sI sI ss%}", "exp", (json_int_t)claims->expires_s, "revision",
                              (json_int_t)claims->revision, "username", claims->user.data,
                              claims->user.len));
    struct buf signature = {0};
    bool made = sign(j, buf_slice(out), &signature);
    buf_printf(out, ".");
    text_to_base64(out, buf_slice(&signature), true);
    buf_fini(&signature);
    return made;
}

bool jwt_read_unverified(struct slice token, struct arena *memory, struct jwt_claims *claims)
{
    text_split(&token, '.');
    struct slice payload = text_split(&token, '.');
    struct buf json = {0};
    json_t *object = token.len && text_from_base64(&json, payload)
                         ? json_loadb((const char *)json.data, json.len, 0, NULL)
                         : NULL;
    const char *user;
    double revision;
    double expires_s = (double)INT32_MAX * INT16_MAX;
    bool valid = object &&
                 json_unpack(object, "{ss sF s?F}", "username", &user, "revision", &revision, "exp",
                             &expires_s) == 0 &&
                 fabs(revision) < (double)INT64_MAX && fabs(expires_s) < (double)INT64_MAX;
    if (valid)
        *claims = (struct jwt_claims){arena_dup(memory, slice_of_string(user)), (int64_t)revision,
                                      (int64_t)expires_s};
    json_decref(object);
    buf_fini(&json);
    return valid;
}

/* The token's own header is not consulted: only the configured method is ever tried. */
bool jwt_verify(const struct jwt *j, struct slice token, struct arena *memory,
                struct jwt_claims *claims)
{
    struct slice rest = token;
    struct slice header = text_split(&rest, '.');
    struct slice payload = text_split(&rest, '.');
    struct buf signature = {0};
    bool valid = rest.len && text_from_base64(&signature, rest) &&
                 signed_by_us(j, slice_of(token.data, header.len + 1 + payload.len), &signature);
    buf_fini(&signature);
    return valid && jwt_read_unverified(token, memory, claims);
}

void jwt_write_verifying_key(const struct jwt *j, struct buf *out)
{
    size_t len = 0;
    if (j->key_type == EVP_PKEY_HMAC) {
        EVP_PKEY_get_raw_private_key(j->key, NULL, &len);
        EVP_PKEY_get_raw_private_key(j->key, buf_extend(out, len), &len);
        return;
    }
    uint8_t *der = NULL;
    int der_len = i2d_PUBKEY(j->key, &der);
    buf_append(out, slice_of(der, (size_t)MAX(der_len, 0)));
    OPENSSL_free(der);
}
