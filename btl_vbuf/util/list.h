/* An intrusive, circular, doubly linked list. A node that is on no list points to itself. */
#ifndef VBUF_LIST_H
#define VBUF_LIST_H

#include "util/common.h"

struct vbuf_list {
    struct vbuf_list *next, *prev;
};

/* The body may remove the current node, and no other. */
#define VBUF_LIST_EACH(node, list)                                                                \
    for (struct vbuf_list * (node) = (list)->next, *node##_next = (node)->next; (node) != (list); \
         (node) = node##_next, node##_next = (node)->next)

static inline void vbuf_list_init(struct vbuf_list *list)
{
    list->next = list->prev = list;
}

static inline bool vbuf_list_empty(const struct vbuf_list *list)
{
    return list->next == list;
}

static inline bool vbuf_list_linked(const struct vbuf_list *node)
{
    return node->next != node;
}

static inline size_t vbuf_list_length(const struct vbuf_list *list)
{
    size_t length = 0;
    for (const struct vbuf_list *node = list->next; node != list; node = node->next)
        length++;
    return length;
}

static inline void vbuf_list_append(struct vbuf_list *list, struct vbuf_list *node)
{
    node->next = list;
    node->prev = list->prev;
    list->prev->next = node;
    list->prev = node;
}

static inline void vbuf_list_prepend(struct vbuf_list *list, struct vbuf_list *node)
{
    vbuf_list_append(list->next, node);
}

static inline void vbuf_list_remove(struct vbuf_list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    vbuf_list_init(node);
}

/* Removes and returns the first node, or NULL. */
static inline struct vbuf_list *vbuf_list_pop(struct vbuf_list *list)
{
    struct vbuf_list *node = list->next;
    if (node == list)
        return NULL;
    list->next = node->next;
    node->next->prev = list;
    vbuf_list_init(node);
    return node;
}

/* Makes `to` a list of all the nodes of `from`, which becomes empty. */
static inline void vbuf_list_move(struct vbuf_list *to, struct vbuf_list *from)
{
    vbuf_list_append(from, to);
    vbuf_list_remove(from);
}

#endif
