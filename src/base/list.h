/* An intrusive circular list. A head and a link are the same type; a link that is in no list
 * points to itself. */
#pragma once

#include <stdbool.h>

#include "base/util.h"

struct list {
    struct list *next;
    struct list *prev;
};

static inline void list_init(struct list *l)
{
    l->next = l;
    l->prev = l;
}

/* For a link: whether it is in no list. */
static inline bool list_empty(const struct list *l)
{
    return l->next == l;
}

/* Inserts `link` before `head`, that is, at the end of its list. */
static inline void list_append(struct list *head, struct list *link)
{
    link->next = head;
    link->prev = head->prev;
    head->prev->next = link;
    head->prev = link;
}

/* Harmless on a link that is in no list. */
static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct list *list_pop(struct list *head)
{
    struct list *first = head->next;
    head->next = first->next;
    head->next->prev = head;
    list_init(first);
    return first;
}

/* Moves all of `from` before `head`, that is, to the end of its list. */
static inline void list_splice(struct list *head, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->prev = head->prev;
    from->prev->next = head;
    head->prev->next = from->next;
    head->prev = from->prev;
    list_init(from);
}

/* Declares `link`. The body may remove it, but no other link. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator */
#define list_for_each(link, head)                                                                  \
    for (struct list *link = (head)->next, *link##_next = (link)->next; (link) != (head);          \
         (link) = link##_next, link##_next = (link)->next)
/* NOLINTEND(bugprone-macro-parentheses) */
