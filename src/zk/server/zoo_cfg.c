/* Takes settings from a zoo.cfg, and from the JVM flags that go with it: those in java.env beside
 * it, and in JVMFLAGS and SERVER_JVMFLAGS. Flags of our own override them. */
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "zk/server/config.h"

enum {
    FILE_BYTES_MAX = 1 * MIB
};

struct properties {
    struct settings *settings;
    const char *path;
    struct buf list; /* of struct assignment; a name is NULL once it has been used */
};

static struct assignment *items_of(const struct properties *p, size_t *count)
{
    *count = p->list.len / sizeof(struct assignment);
    return (struct assignment *)p->list.data;
}

static const char *keep(const struct properties *p, struct slice text)
{
    return (const char *)arena_dup(p->settings->memory, text).data;
}

static void add(struct properties *p, struct slice name, struct slice value)
{
    if (slice_starts_with(name, SLICE("zookeeper.")))
        name = slice_skip(name, strlen("zookeeper."));
    struct assignment item = {keep(p, name), keep(p, text_trim(value))};
    buf_append(&p->list, slice_of(&item, sizeof item));
}

/* The last value; NULL if there is none. */
static const char *take(struct properties *p, const char *name)
{
    size_t count;
    const char *value = NULL;
    for (struct assignment *item = items_of(p, &count); count--; item++) {
        if (item->name && strcmp(item->name, name) == 0) {
            value = item->value;
            item->name = NULL;
        }
    }
    return value;
}

/* ---- Reading ---- */

/* One line of Java's properties, with those that continue it, and its escapes undone. */
static void take_line(struct slice *text, struct buf *line)
{
    line->len = 0;
    for (bool goes_on = true; goes_on && text->len;) {
        struct slice part = text_trim(text_split(text, '\n'));
        if (!line->len && part.len && (part.data[0] == '#' || part.data[0] == '!'))
            return;
        goes_on = false;
        for (size_t i = 0; i < part.len && !goes_on; i++) {
            i += part.data[i] == '\\';
            goes_on = i == part.len;
            buf_append(line, slice_of(part.data + i, !goes_on));
        }
    }
}

static void parse_properties(struct properties *p, struct slice text)
{
    struct buf line = {0};
    while (text.len) {
        take_line(&text, &line);
        if (!line.len)
            continue;
        *buf_reserve(&line, 1) = '\0';
        struct slice name = slice_of(line.data, strcspn((const char *)line.data, "=: \t"));
        struct slice value = text_trim(slice_skip(buf_slice(&line), name.len));
        add(p, name,
            slice_skip(value, value.len && (value.data[0] == '=' || value.data[0] == ':')));
    }
    buf_fini(&line);
}

static void parse_jvm_flags(struct properties *p, const char *flags)
{
    for (struct slice text = slice_of_string(flags ? flags : ""); text.len;) {
        const char *line = keep(p, text_trim(text_split(&text, '\n')));
        for (const char *at = line; line[0] != '#' && (at = strstr(at, "-D"));) {
            bool begins_word = at == line || strchr(" \t\"'=", at[-1]);
            at += 2;
            struct slice value = slice_of(at, strcspn(at, " \t\"'"));
            struct slice name = text_split(&value, '=');
            if (begins_word)
                add(p, name, value);
        }
    }
}

static enum status read_files(struct properties *p, struct error *err)
{
    struct buf text = {0};
    const char *beside =
        (const char *)arena_printf(p->settings->memory, "%s/java.env",
                                   dirname((char *)keep(p, slice_of_string(p->path))))
            .data;
    parse_jvm_flags(p, getenv("JVMFLAGS"));
    parse_jvm_flags(p, getenv("SERVER_JVMFLAGS"));
    enum status status = file_read_text(beside, FILE_BYTES_MAX, &text, err);
    if (status == ST_OK)
        parse_jvm_flags(p, (const char *)text.data);
    if (status == ST_OK || status == ST_NOT_FOUND)
        status = file_read_text(p->path, FILE_BYTES_MAX, &text, err);
    if (status == ST_OK)
        parse_properties(p, buf_slice(&text));
    buf_fini(&text);
    return status;
}

/* ---- Applying ---- */

static bool is_true(const char *value)
{
    return value && strcasecmp(value, "true") == 0;
}

static enum status set(struct properties *p, const char *name, const char *flag, const char *value,
                       struct error *err)
{
    if (!value || settings_given(p->settings, flag))
        return ST_OK;
    if (settings_find(p->settings, slice_of_string(flag))->type == SETTING_BOOL)
        value = is_true(value) ? "true" : "false";
    return settings_set(p->settings, flag, value, err) ? error_wrap(err, "%s", name) : ST_OK;
}

static enum status apply_plain_settings(struct properties *p, struct error *err)
{
    static const struct assignment flags[] = {
        {"tickTime", "zk-tick-ms"},
        {"minSessionTimeout", "zk-min-session-ms"},
        {"maxSessionTimeout", "zk-max-session-ms"},
        {"maxClientCnxns", "zk-max-client-connections"},
        {"maxCnxns", "zk-max-connections"},
        {"globalOutstandingLimit", "zk-max-outstanding"},
        {"jute.maxbuffer", "zk-max-frame-bytes"},
        {"4lw.commands.whitelist", "zk-words"},
        {"znode.container.checkIntervalMs", "zk-reap-interval-ms"},
        {"extendedTypesEnabled", "zk-ttl-nodes"},
        {"enforceQuota", "zk-enforce-quota"},
        {"admin.snapshot.enabled", "zk-snapshot-command"},
        {"DigestAuthenticationProvider.superDigest", "zk-super-digest"},
        {"X509AuthenticationProvider.superUser", "zk-x509-super-user"},
        {"superUser", "zk-sasl-super-user"},
        {"java.security.auth.login.config", "zk-jaas-file"},
        {"kerberos.removeHostFromPrincipal", "zk-kerberos-strip-host"},
        {"kerberos.removeRealmFromPrincipal", "zk-kerberos-strip-realm"},
        {"ssl.keyStore.location", "zk-keystore"},
        {"ssl.keyStore.password", "zk-keystore-password"},
        {"ssl.trustStore.location", "zk-truststore"},
        {"ssl.trustStore.password", "zk-truststore-password"},
        {"ssl.clientAuth", "zk-client-auth"},
    };
    for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
        const char *value = take(p, flags[i].name);
        bool is_number =
            settings_find(p->settings, slice_of_string(flags[i].value))->type == SETTING_NUMBER;
        if (value && is_number && strncmp(value, "0x", 2) == 0)
            value =
                (const char *)arena_printf(p->settings->memory, "%llu", strtoull(value, NULL, 16))
                    .data;
        if (value && !(is_number && strcmp(value, "-1") == 0) &&
            set(p, flags[i].name, flags[i].value, value, err))
            return err->status;
    }
    return set(p, "", "zk-words", "srvr", err);
}

static enum status apply_listener(struct properties *p, const char *flag, const char *host_name,
                                  const char *port_name, const char *default_port,
                                  struct error *err)
{
    const char *host = take(p, host_name);
    const char *port = take(p, port_name);
    if (!port && !default_port)
        return ST_OK;
    bool brackets = host && strchr(host, ':') && host[0] != '[';
    return set(p, port_name, flag,
               (const char *)arena_printf(p->settings->memory, brackets ? "[%s]:%s" : "%s:%s",
                                          host ? host : "", port ? port : default_port)
                   .data,
               err);
}

static enum status apply_listeners(struct properties *p, struct error *err)
{
    const struct zk_config *c = p->settings->values;
    const char *enabled = take(p, "admin.enableServer");
    if (apply_listener(p, "zk-listen", "clientPortAddress", "clientPort", NULL, err) ||
        apply_listener(p, "zk-tls-listen", "secureClientPortAddress", "secureClientPort", NULL,
                       err) ||
        ((!enabled || strcmp(enabled, "false") != 0) &&
         apply_listener(p, "zk-admin-server-listen", "admin.serverAddress", "admin.serverPort",
                        "8080", err)))
        return err->status;
    if (!c->listen && !c->tls_listen)
        return error_set(err, ST_INVALID, "it has no clientPort: add one, or give --zk-listen");
    return ST_OK;
}

static enum status apply_password_file(struct properties *p, const char *name, const char *flag,
                                       struct error *err)
{
    const char *path = take(p, name);
    struct buf text = {0};
    enum status status = path ? file_read_text(path, FILE_BYTES_MAX, &text, err) : ST_OK;
    if (path && status == ST_OK)
        status = set(p, name, flag, keep(p, text_trim(buf_slice(&text))), err);
    buf_fini(&text);
    return status;
}

static enum status apply_security(struct properties *p, struct error *err)
{
    struct zk_config *c = p->settings->values;
    const char *schemes = take(p, "enforce.auth.schemes");
    const char *key_type = take(p, "ssl.keyStore.type");
    const char *trust_type = take(p, "ssl.trustStore.type");
    const char *versions = take(p, "ssl.enabledProtocols");
    c->keystore_is_pem = key_type && strcasecmp(key_type, "PEM") == 0;
    c->truststore_is_pem = trust_type && strcasecmp(trust_type, "PEM") == 0;
    if (versions && !strstr(versions, "TLSv1.2"))
        c->tls.least_version = TLS1_3_VERSION;
    const char *skip_acl = take(p, "skipACL"); /* ZooKeeper heeds only this spelling */
    if (skip_acl && strcmp(skip_acl, "yes") == 0 && set(p, "skipACL", "zk-skip-acl", "true", err))
        return err->status;
    if (!is_true(take(p, "enforce.auth.enabled")))
        schemes = NULL;
    else if (!schemes)
        return error_set(err, ST_INVALID, "enforce.auth.enabled needs enforce.auth.schemes");
    if (is_true(take(p, "sessionRequireClientSASLAuth")))
        schemes = "sasl";
    if (set(p, "enforce.auth.schemes", "zk-require-auth", schemes, err) ||
        apply_password_file(p, "ssl.keyStore.passwordPath", "zk-keystore-password", err) ||
        apply_password_file(p, "ssl.trustStore.passwordPath", "zk-truststore-password", err))
        return err->status;
    return ST_OK;
}

/* Why a setting that is left over cannot just be ignored; NULL if it can. */
static const char *objection(const struct zk_config *c, const struct assignment *item)
{
    static const char *const harmless[] = {"ssl.quorum.",
                                           "ssl.protocol",
                                           "ssl.hostnameVerification",
                                           "ssl.handshakeDetection",
                                           "client.certReload",
                                           "ssl.sslProvider",
                                           "sasl.client"};
    static const char *const guarding[] = {"ssl.",
                                           "client.portUnification",
                                           "DigestAuthenticationProvider.",
                                           "audit.enable",
                                           "security.auth_to_local",
                                           "sasl.",
                                           "admin.portUnification",
                                           "admin.forceHttps",
                                           "admin.needClientAuth",
                                           "letAnySaslUserDoX",
                                           "superUser."};
    static const struct assignment as_we_do[] = {{"ssl.authProvider", "x509"},
                                                 {"DigestAuthenticationProvider.digestAlg", "SHA1"},
                                                 {"DigestAuthenticationProvider.enabled", "true"},
                                                 {"sasl.serverconfig", "Server"}};
    struct slice name = slice_of_string(item->name);
    if (slice_starts_with(name, SLICE("authProvider."))) {
        if (strstr(item->value, ".SASLAuthenticationProvider"))
            return c->jaas_file ? NULL : "SASL needs its JAAS file: give --zk-jaas-file";
        bool built_in = strstr(item->value, ".X509AuthenticationProvider") ||
                        strstr(item->value, ".IPAuthenticationProvider") ||
                        strstr(item->value, ".DigestAuthenticationProvider");
        return built_in ? NULL : "oxbridge cannot run a Java class";
    }
    for (size_t i = 0; i < ARRAY_LEN(as_we_do); i++)
        if (strcmp(item->name, as_we_do[i].name) == 0)
            return strcmp(item->value, as_we_do[i].value) == 0
                       ? NULL
                       : "oxbridge has only ZooKeeper's default for it";
    for (size_t i = 0; i < ARRAY_LEN(harmless); i++)
        if (slice_starts_with(name, slice_of_string(harmless[i])))
            return NULL;
    for (size_t i = 0; i < ARRAY_LEN(guarding); i++)
        if (slice_starts_with(name, slice_of_string(guarding[i])) &&
            strcasecmp(item->value, "false") != 0)
            return "oxbridge has no such feature; remove the line to go on without it";
    return NULL;
}

static enum status account_for_the_rest(struct properties *p, struct error *err)
{
    size_t count;
    for (const struct assignment *item = items_of(p, &count); count--; item++) {
        const char *why = item->name ? objection(p->settings->values, item) : NULL;
        if (why)
            return error_set(err, ST_INVALID, "cannot honour the security setting %s: %s",
                             item->name, why);
        if (item->name && strncmp(item->name, "authProvider.", strlen("authProvider.")) != 0)
            log_info("%s: ignoring %s", p->path, item->name);
    }
    return ST_OK;
}

enum status zk_read_zoo_cfg(struct settings *s, const char *path, struct error *err)
{
    struct properties p = {.settings = s, .path = path};
    enum status status = read_files(&p, err);
    if (status == ST_OK && (apply_plain_settings(&p, err) || apply_listeners(&p, err) ||
                            apply_security(&p, err) || account_for_the_rest(&p, err)))
        status = error_wrap(err, "%s", path);
    buf_fini(&p.list);
    return status;
}
