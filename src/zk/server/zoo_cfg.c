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

struct property {
    const char *name, *value;
    const char *origin; /* FILE:LINE, or a variable's name */
    bool used;
};

struct properties {
    struct settings *settings;
    const char *path;
    struct buf list; /* of struct property */
};

/* What is left to read of a file or variable. */
struct lines {
    const char *source;
    bool numbered;
    struct slice text;
    size_t taken;
};

static struct property *items_of(const struct properties *p, size_t *count)
{
    *count = p->list.len / sizeof(struct property);
    return (struct property *)p->list.data;
}

static const char *keep(const struct properties *p, struct slice text)
{
    return (const char *)arena_dup(p->settings->memory, text).data;
}

static void add(struct properties *p, struct slice name, struct slice value, const char *origin)
{
    if (slice_starts_with(name, SLICE("zookeeper.")))
        name = slice_skip(name, strlen("zookeeper."));
    struct property item = {keep(p, name), keep(p, text_trim(value)), origin, false};
    buf_append(&p->list, slice_of(&item, sizeof item));
}

/* The last of that name. Its value is NULL if there is none. */
static struct property take(struct properties *p, const char *name)
{
    size_t count;
    struct property last = {.name = name, .origin = p->path};
    for (struct property *item = items_of(p, &count); count--; item++) {
        if (strcmp(item->name, name) == 0) {
            item->used = true;
            last = *item;
        }
    }
    return last;
}

/* ---- Reading ---- */

static const char *next_origin(const struct properties *p, const struct lines *l)
{
    return l->numbered
               ? (const char *)arena_printf(p->settings->memory, "%s:%zu", l->source, l->taken + 1)
                     .data
               : l->source;
}

/* As in Java, a line ends with LF, CR or both. */
static struct slice next_line(struct lines *l)
{
    struct slice line = slice_of(l->text.data, strcspn((const char *)l->text.data, "\r\n"));
    l->text = slice_skip(l->text, line.len);
    l->text = slice_skip(l->text, slice_starts_with(l->text, SLICE("\r")));
    l->text = slice_skip(l->text, slice_starts_with(l->text, SLICE("\n")));
    l->taken++;
    return text_trim(line);
}

/* One line of Java's properties, with those that continue it, and its escapes undone. */
static void take_line(struct lines *l, struct buf *line)
{
    line->len = 0;
    for (bool goes_on = true; goes_on && l->text.len;) {
        struct slice part = next_line(l);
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

static void parse_properties(struct properties *p, const char *text)
{
    struct buf line = {0};
    for (struct lines l = {p->path, true, slice_of_string(text), 0}; l.text.len;) {
        const struct lines before = l;
        take_line(&l, &line);
        if (!line.len)
            continue;
        *buf_reserve(&line, 1) = '\0';
        struct slice name = slice_of(line.data, strcspn((const char *)line.data, "=: \t"));
        struct slice value = text_trim(slice_skip(buf_slice(&line), name.len));
        add(p, name, slice_skip(value, value.len && (value.data[0] == '=' || value.data[0] == ':')),
            next_origin(p, &before));
    }
    buf_fini(&line);
}

static void parse_jvm_flags(struct properties *p, const char *source, bool is_file,
                            const char *flags)
{
    for (struct lines l = {source, is_file, slice_of_string(flags ? flags : ""), 0}; l.text.len;) {
        const struct lines before = l;
        const char *line = keep(p, next_line(&l));
        for (const char *at = line; line[0] != '#' && (at = strstr(at, "-D"));) {
            bool begins_word = at == line || strchr(" \t\"'=", at[-1]);
            at += 2;
            struct slice value = slice_of(at, strcspn(at, " \t\"'"));
            struct slice name = text_split(&value, '=');
            if (begins_word)
                add(p, name, value, next_origin(p, &before));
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
    parse_jvm_flags(p, "JVMFLAGS", false, getenv("JVMFLAGS"));
    parse_jvm_flags(p, "SERVER_JVMFLAGS", false, getenv("SERVER_JVMFLAGS"));
    enum status status = file_read_text(beside, FILE_BYTES_MAX, &text, err);
    if (status == ST_OK)
        parse_jvm_flags(p, beside, true, (const char *)text.data);
    if (status == ST_OK || status == ST_NOT_FOUND)
        status = file_read_text(p->path, FILE_BYTES_MAX, &text, err);
    if (status == ST_OK)
        parse_properties(p, (const char *)text.data);
    buf_fini(&text);
    return status ? error_wrap(err, "--zoo-cfg") : ST_OK;
}

/* ---- Applying ---- */

static bool is_true(const char *value)
{
    return value && strcasecmp(value, "true") == 0;
}

/* Gives the flag a value that has been worked out `from` a property. */
static enum status set(struct properties *p, struct property from, const char *flag,
                       const char *value, struct error *err)
{
    if (!value || settings_given(p->settings, flag))
        return ST_OK;
    if (settings_find(p->settings, slice_of_string(flag))->type == SETTING_BOOL)
        value = is_true(value) ? "true" : "false";
    return settings_set_from(p->settings, flag, value, from.origin, err)
               ? error_wrap(err, "%s: %s", from.origin, from.name)
               : ST_OK;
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
        struct property found = take(p, flags[i].name);
        const char *value = found.value;
        bool is_number =
            settings_find(p->settings, slice_of_string(flags[i].value))->type == SETTING_NUMBER;
        if (value && is_number && strncmp(value, "0x", 2) == 0)
            value =
                (const char *)arena_printf(p->settings->memory, "%llu", strtoull(value, NULL, 16))
                    .data;
        if (value && !(is_number && strcmp(value, "-1") == 0) &&
            set(p, found, flags[i].value, value, err))
            return err->status;
    }
    return set(p, take(p, "4lw.commands.whitelist"), "zk-words", "srvr", err);
}

static enum status apply_listener(struct properties *p, const char *flag, const char *host_name,
                                  const char *port_name, const char *default_port,
                                  struct error *err)
{
    const char *host = take(p, host_name).value;
    struct property found = take(p, port_name);
    const char *port = found.value;
    if (!port && !default_port)
        return ST_OK;
    bool brackets = host && strchr(host, ':') && host[0] != '[';
    return set(p, found, flag,
               (const char *)arena_printf(p->settings->memory, brackets ? "[%s]:%s" : "%s:%s",
                                          host ? host : "", port ? port : default_port)
                   .data,
               err);
}

static enum status apply_listeners(struct properties *p, struct error *err)
{
    const struct zk_config *c = p->settings->values;
    struct property enable = take(p, "admin.enableServer");
    bool enabled = !enable.value || strcmp(enable.value, "false") != 0;
    if (enabled && enable.value && !is_true(enable.value))
        log_warning("%s: the AdminServer is on: as in ZooKeeper, only \"false\" switches it off",
                    enable.origin);
    if (apply_listener(p, "zk-listen", "clientPortAddress", "clientPort", NULL, err) ||
        apply_listener(p, "zk-tls-listen", "secureClientPortAddress", "secureClientPort", NULL,
                       err) ||
        (enabled && apply_listener(p, "zk-admin-server-listen", "admin.serverAddress",
                                   "admin.serverPort", "8080", err)))
        return err->status;
    if (!c->listen && !c->tls_listen)
        return error_set(err, ST_INVALID, "%s: it has no clientPort: add one, or give --zk-listen",
                         p->path);
    return ST_OK;
}

static enum status apply_password_file(struct properties *p, const char *name, const char *flag,
                                       struct error *err)
{
    struct property path = take(p, name);
    if (!path.value)
        return ST_OK;
    struct buf text = {0};
    enum status status = file_read_text(path.value, FILE_BYTES_MAX, &text, err)
                             ? error_wrap(err, "%s: %s", path.origin, name)
                             : set(p, path, flag, keep(p, text_trim(buf_slice(&text))), err);
    buf_fini(&text);
    return status;
}

static enum status apply_required_schemes(struct properties *p, struct error *err)
{
    struct property enabled = take(p, "enforce.auth.enabled");
    struct property schemes = take(p, "enforce.auth.schemes");
    struct property sasl = take(p, "sessionRequireClientSASLAuth");
    if (is_true(enabled.value) && !schemes.value)
        return error_set(err, ST_INVALID, "%s: enforce.auth.enabled needs enforce.auth.schemes",
                         enabled.origin);
    if (is_true(sasl.value))
        return set(p, sasl, "zk-require-auth", "sasl", err);
    return is_true(enabled.value) ? set(p, schemes, "zk-require-auth", schemes.value, err) : ST_OK;
}

static enum status apply_security(struct properties *p, struct error *err)
{
    struct zk_config *c = p->settings->values;
    const char *key_type = take(p, "ssl.keyStore.type").value;
    const char *trust_type = take(p, "ssl.trustStore.type").value;
    const char *versions = take(p, "ssl.enabledProtocols").value;
    c->keystore_is_pem = key_type && strcasecmp(key_type, "PEM") == 0;
    c->truststore_is_pem = trust_type && strcasecmp(trust_type, "PEM") == 0;
    if (versions && !strstr(versions, "TLSv1.2"))
        c->tls.least_version = TLS1_3_VERSION;
    struct property skip_acl = take(p, "skipACL"); /* ZooKeeper heeds only this spelling */
    if (skip_acl.value && strcmp(skip_acl.value, "yes") == 0 &&
        set(p, skip_acl, "zk-skip-acl", "true", err))
        return err->status;
    if (apply_required_schemes(p, err) ||
        apply_password_file(p, "ssl.keyStore.passwordPath", "zk-keystore-password", err) ||
        apply_password_file(p, "ssl.trustStore.passwordPath", "zk-truststore-password", err))
        return err->status;
    return ST_OK;
}

/* Why a setting that is left over cannot just be ignored; NULL if it can. */
static const char *objection(const struct zk_config *c, const struct property *item)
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
    for (const struct property *item = items_of(p, &count); count--; item++) {
        const char *why = item->used ? NULL : objection(p->settings->values, item);
        if (why)
            return error_set(err, ST_INVALID, "%s: cannot honour the security setting %s: %s",
                             item->origin, item->name, why);
        if (!item->used && strncmp(item->name, "authProvider.", strlen("authProvider.")) != 0)
            log_info("%s: ignoring %s", p->path, item->name);
    }
    return ST_OK;
}

enum status zk_read_zoo_cfg(struct settings *s, const char *path, struct error *err)
{
    struct properties p = {.settings = s, .path = path};
    bool failed = read_files(&p, err) || apply_plain_settings(&p, err) ||
                  apply_listeners(&p, err) || apply_security(&p, err) ||
                  account_for_the_rest(&p, err);
    buf_fini(&p.list);
    return failed ? err->status : ST_OK;
}
