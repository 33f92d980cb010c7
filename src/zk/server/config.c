#include "zk/server/config.h"

#include <inttypes.h>

#define AT(member) offsetof(struct zk_config, member)

#define DEFAULT_ADDRESS "127.0.0.1:2181"

enum {
    /* With its path and ACL, a znode's record has to fit one write to the store. */
    FRAME_BYTES_MOST = 16 * MIB
};

const struct setting zk_settings[] = {
    {"zk-listen", SETTING_TEXT, AT(listen), "ADDR", "serve ZooKeeper clients here", NULL, 0, 0},
    {"zk-advertise", SETTING_TEXT, AT(advertise), "ADDR",
     "how clients reach this proxy, if not at its listener", NULL, 0, 0},
    {"zk-tick-ms", SETTING_NUMBER, AT(rules.tick_ms), "N", "sessions expire on multiples of this",
     "2000", 1, 3600000},
    {"zk-min-session-ms", SETTING_NUMBER, AT(min_session_ms), "N",
     "the shortest session timeout (default 2 ticks)", NULL, 1, INT32_MAX},
    {"zk-max-session-ms", SETTING_NUMBER, AT(max_session_ms), "N",
     "the longest session timeout (default 20 ticks)", NULL, 1, INT32_MAX},
    {"zk-reap-interval-ms", SETTING_NUMBER, AT(rules.reap_interval_ms), "N",
     "how often container and TTL nodes are reaped", "60000", 1, INT32_MAX},
    {"zk-ttl-nodes", SETTING_BOOL, AT(rules.ttl_nodes), NULL, "allow TTL nodes", "true", 0, 0},
    {"zk-enforce-quota", SETTING_BOOL, AT(rules.enforce_quota), NULL,
     "refuse writes past the hard limits under /zookeeper/quota", NULL, 0, 0},
    {"zk-quota-bytes", SETTING_NUMBER, AT(rules.quota_bytes), "N",
     "refuse writes that grow the tree past this", "8589934592", 1, INT64_MAX},
    {"zk-max-frame-bytes", SETTING_NUMBER, AT(frame_bytes_max), "N",
     "the largest request, as jute.maxbuffer", "1048575", 64, FRAME_BYTES_MOST},
    {"zk-max-client-connections", SETTING_NUMBER, AT(connections_per_address), "N",
     "from one address; 0 is no limit", "60", 0, INT32_MAX},
    {"zk-max-connections", SETTING_NUMBER, AT(connections_max), "N", "in all; 0 is no limit", "0",
     0, INT32_MAX},
    {"zk-max-outstanding", SETTING_NUMBER, AT(outstanding_max), "N",
     "unanswered requests before reading stops", "10000", 1, INT32_MAX},
    {"zk-words", SETTING_TEXT, AT(words), "LIST", "the four-letter words allowed, or *",
     "ruok,isro,srvr,stat,mntr,conf,envi", 0, 0},
    {"zk-super-digest", SETTING_TEXT, AT(super_digest), "USER:DIGEST",
     "the digest identity that skips ACLs", NULL, 0, 0},
    {0},
};

bool zk_wanted(const struct settings *s)
{
    const struct zk_config *c = s->values;
    return c->listen || c->tls_listen || c->zoo_cfg;
}

static enum status parse_listener(const char *flag, const char *text, struct address *address,
                                  struct error *err)
{
    if (text && address_parse(address, slice_of_string(text), err) != ST_OK)
        return error_wrap(err, "--%s", flag);
    return ST_OK;
}

static enum status configure_addresses(struct settings *s, struct error *err)
{
    struct zk_config *c = s->values;
    if (!c->listen && !c->tls_listen)
        c->listen = DEFAULT_ADDRESS;
    if (parse_listener("zk-listen", c->listen, &c->plain_address, err) ||
        parse_listener("zk-tls-listen", c->tls_listen, &c->tls_address, err) ||
        parse_listener("zk-admin-server-listen", c->admin_server_listen, &c->admin_server_address,
                       err))
        return err->status;
    struct address advertised = address_advertised(c->listen ? &c->plain_address : &c->tls_address);
    if (parse_listener("zk-advertise", c->advertise, &advertised, err))
        return err->status;
    c->client_address =
        (const char *)arena_printf(s->memory, "%s", address_format(&advertised).text).data;
    return ST_OK;
}

static enum status configure_sessions(struct zk_config *c, struct error *err)
{
    c->min_session_ms = c->min_session_ms ? c->min_session_ms : 2 * c->rules.tick_ms;
    c->max_session_ms = c->max_session_ms ? c->max_session_ms : 20 * c->rules.tick_ms;
    if (c->min_session_ms > c->max_session_ms)
        return error_set(err, ST_INVALID,
                         "the shortest session timeout, %" PRIu64
                         " ms, is above the longest, %" PRIu64 " ms",
                         c->min_session_ms, c->max_session_ms);
    return ST_OK;
}

enum status zk_configure(struct settings *s, struct error *err)
{
    if (configure_addresses(s, err) || configure_sessions(s->values, err))
        return err->status;
    return ST_OK;
}
