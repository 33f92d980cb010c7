#include "base/key_notes.h"

#include "base/memory.h"

static struct slice key_of(const void *note)
{
    return ((const struct key_note *)note)->key;
}

void key_notes_init(struct map *notes, uint64_t seed)
{
    map_init(notes, key_of, seed);
}

void key_notes_fini(struct map *notes)
{
    struct key_note *note;
    map_for_each (note, notes)
        free(note);
    map_fini(notes);
}

struct key_note *key_notes_hold(struct map *notes, struct slice key)
{
    struct key_note *note = map_get(notes, key);
    if (note)
        return note;
    note = xcalloc(1, sizeof *note + key.len);
    slice_copy(note + 1, key);
    note->key = slice_of(note + 1, key.len);
    map_add(notes, note);
    return note;
}

void key_notes_forget(struct map *notes, struct slice key)
{
    struct key_note *note = map_get(notes, key);
    if (note)
        map_remove(notes, note);
    free(note);
}

void key_notes_forget_below(struct map *notes, int64_t least)
{
    struct map kept;
    key_notes_init(&kept, notes->seed);
    struct key_note *note;
    map_for_each (note, notes) {
        if (note->number >= least)
            map_add(&kept, note);
        else
            free(note);
    }
    map_fini(notes);
    *notes = kept;
}
