#include "zk/server/server.h"

/* As ZooKeeper answers when it has no SASL configuration. */
void zk_sasl_step(struct zk_client *c, int32_t xid, struct jute_reader *in)
{
    (void)in;
    size_t start = zk_reply_begin(c, xid, 0);
    jute_write_buffer(&c->connection->out, (struct slice){0});
    zk_reply_end(c, start, ZK_OK);
}

void zk_sasl_free(struct zk_sasl *sasl)
{
    (void)sasl;
}
