/* The sequencer's work under shared prefixes, where the record is the authority.
 *
 * The gate watches what each evaluation touches. One that touches a shared key is held, still
 * staged, until all before it have been applied. Then it is written to its record by one CAS and
 * journalled, or refused, or dropped and evaluated again once native clients' changes have been
 * adopted.
 *
 * The gate does one job at a time, and other writes wait meanwhile. Any failure of the store ends
 * the epoch, and the next sequencer's rescan finds out what happened. */
#pragma once

#include "base/key_notes.h"
#include "base/spool.h"
#include "keyspace/chore.h"

enum gate_job {
    GATE_IDLE,
    GATE_HOLDING,  /* a transaction, which may be staged */
    GATE_WRITING,  /* the same, once it has gone to the store */
    GATE_OWNING,   /* a record that is to go under its owner's store session */
    GATE_STARTING, /* a consultation, until every shard is being heard */
    GATE_MARKING,  /* then until each shard has told of its marker */
    GATE_READING,  /* and then until the changed records have been read */
    GATE_JOINING,  /* until the projector has nothing left */
    GATE_LEAVING,
    GATE_SETTLING, /* until what the gate has journalled has been applied */
};

/* What an evaluation has touched. */
struct footprint {
    struct arena memory;
    struct model_change change; /* the first that is shared */
    size_t shared_changes, other_changes;
    struct key_range guard; /* the first that is shared, and likewise for reads */
    bool other_guards;
    struct key_range reads[2];
    size_t read_count;
    int64_t ended_owner;
};

struct gate {
    struct model_access access;
    struct keyspace *ks;
    enum gate_job job;
    enum gate_job job_waited_for;
    int64_t drain_index; /* the last entry that that job waits for */
    bool held_proposal;
    size_t chores; /* that the job waits for */
    struct footprint touched;
    struct buf items, result; /* of the held transaction */
    uint64_t changes_seen;

    struct map heard;           /* keys that the store has told of, each with a version id */
    struct map native_sessions; /* keys whose records are under one, each with its id */
    bool consult_wanted, rescan_wanted, rescanning;
    bool clients_turn;
    int64_t *markers;
    uint64_t marked_ms;
    struct spool adoptions; /* commands, each after its key and version id */
    struct spool unowned;   /* keys with an owner, whose records are not under its store session */
    struct spool hidden;    /* keys that could not be adopted, such as those below an ephemeral */
    struct spool expiries;  /* commands that end owners whose store sessions have been lost */
    struct buf scratch;
    struct timer upkeep;
};

/* gate.c: for the sequencer. */

void gate_open(struct keyspace *ks);
void gate_close(struct keyspace *ks);
bool gate_admits(const struct keyspace *ks, enum lane lane);
/* Before and after an evaluation. If the gate holds it, it has taken the proposal and a copy of the
 * rest. */
void gate_watch(struct keyspace *ks);
bool gate_holds(struct keyspace *ks, struct proposal *p, struct slice items, struct slice result);
void gate_advance(struct keyspace *ks);
/* As the model's `due`. */
bool gate_due(struct keyspace *ks, struct buf *command);

/* For the gate's own files. */

struct chore *gate_chore(struct gate *g, uint32_t shard, void (*done)(struct chore *));
/* The first thing that such a chore's `done` calls. NULL if it has failed, which ends the epoch. */
struct gate *gate_chore_ended(struct chore *c, enum status tolerated);
/* Journals the held transaction, with what has been added to `items`. */
void gate_release(struct gate *g);
/* Unstages it, and has its proposal evaluated again. */
void gate_drop(struct gate *g);

/* gate_write.c */

void gate_write_change(struct gate *g);
void gate_end_owner(struct gate *g);
void gate_own_next_record(struct gate *g);
void gate_keep_sessions_alive(struct gate *g);

/* What the identity of a record says of the gate's write, after the keyspace's name. */
struct write_stamp {
    uint64_t epoch;
    bool sequential;
    struct slice traits; /* in base64 */
};

/* All zeros for a record that is not this keyspace's. */
struct write_stamp gate_stamp_of(const struct keyspace *ks, const struct store_version *version);

/* gate_adopt.c */

void gate_adopt_init(struct gate *g);
void gate_adopt_fini(struct gate *g);
/* STORE_VERSION_ABSENT for a delete. */
void gate_heard(struct keyspace *ks, struct slice key, int64_t version_id);
void gate_rescan(struct keyspace *ks);
void gate_retry_hidden(struct gate *g);
/* Whether anything heard is not explained by the gate's own writes. */
bool gate_has_news(struct gate *g);
void gate_consult(struct gate *g);
void gate_continue_consulting(struct gate *g);
/* Evaluates one; false if none waits. */
bool gate_adopt_next(struct keyspace *ks, struct batch *b);
