#include "admin/admin.h"

struct metric {
    const char *name;
    const char *help;
    double value;
};

enum {
    METRIC_COUNT = 12
};

static struct metric metric_of(const struct sample *sample, size_t index)
{
    const struct keyspace_stats *s = &sample->stats;
    const struct metric metrics[METRIC_COUNT] = {
        {"serving", "1 while the keyspace answers clients.", sample->serving},
        {"sequencer", "1 on the proxy that appends to the journal.", s->sequencer},
        {"clients", "Connections of ZooKeeper or etcd clients.", (double)sample->client_count},
        {"format", "The format version that the keyspace is written in.", s->format},
        {"disk_full", "1 while writes are refused for lack of disk space.", s->disk_full},
        {"epoch", "The journal entry that opened the current epoch.", (double)s->epoch},
        {"journal_sequence", "The last journal entry applied.", (double)s->sequence},
        {"checkpoints_total", "Checkpoints that this process has written.", (double)s->checkpoints},
        {"record_backlog", "Keys whose records are behind; an unfinished audit counts as one.",
         (double)s->record_backlog},
        {"record_lag_seconds", "Age of the oldest change that is not in its record.",
         (double)s->record_lag_ms / 1000},
        {"record_repairs_total", "Records found to differ from the keyspace.",
         (double)s->record_repairs},
        {"migration_phase",
         "0 none, 1 relay, 2 copy, 3 dual-write, 4 cutover, 5 reverse, 6 rollback, 7 done.",
         sample->phase},
    };
    return metrics[index];
}

/* A keyspace's name is [a-z0-9_-]+, so it needs no escaping. */
void admin_write_metrics(struct buf *out, const struct sample *samples, size_t count)
{
    for (size_t m = 0; m < METRIC_COUNT && count; m++) {
        struct metric metric = metric_of(&samples[0], m);
        buf_printf(out, "# HELP oxbridge_%s %s\n# TYPE oxbridge_%s %s\n", metric.name, metric.help,
                   metric.name, strstr(metric.name, "_total") ? "counter" : "gauge");
        for (size_t i = 0; i < count; i++)
            buf_printf(out, "oxbridge_%s{keyspace=\"%s\"} %.15g\n", metric.name, samples[i].name,
                       metric_of(&samples[i], m).value);
    }
}
