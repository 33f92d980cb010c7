/* dump-store ADDRESS: prints "SHARD KEY VALUE" for each record, in hex, with "-" for no bytes. */
#include <stdio.h>

#include "base/text.h"
#include "support/live_store.h"

static bool print_records(struct store_scan *scan, const struct store_record *records, size_t count)
{
    struct buf line = {0};
    for (size_t i = 0; i < count; i++) {
        line.len = 0;
        buf_printf(&line, "%u ", scan->request.shard);
        text_to_hex(&line, records[i].key);
        buf_printf(&line, records[i].value.len ? " " : " -");
        text_to_hex(&line, records[i].value);
        printf("%.*s\n", SLICE_ARG(buf_slice(&line)));
    }
    buf_fini(&line);
    return true;
}

static struct live_store live;

static void scanned(struct store_scan *scan)
{
    (void)scan;
    loop_stop(&live.loop);
}

int main(int argc, char **argv)
{
    struct store_scan scan = {.records = print_records, .done = scanned};
    if (argc != 2 || live_store_open(&live, &(struct store_options){.address = argv[1]}) != ST_OK) {
        fprintf(stderr, "%s\n", argc == 2 ? live.failure.message : "usage: dump-store ADDRESS");
        return 1;
    }
    for (uint32_t shard = 0; shard < live.store->shard_count && !scan.request.error.status;
         shard++) {
        scan.request.shard = shard;
        store_scan(live.store, &scan);
        loop_run(&live.loop);
    }
    fputs(scan.request.error.message, stderr);
    arena_fini(&scan.request.memory);
    live_store_close(&live);
    return scan.request.error.status != ST_OK;
}
