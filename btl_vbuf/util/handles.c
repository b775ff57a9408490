#include "util/handles.h"

#include <stdlib.h>
#include <string.h>

static struct vbuf_handle_entry *entry_at(const struct vbuf_handles *table, uint32_t index)
{
    struct vbuf_handle_entry *page = table->pages[index / VBUF_HANDLE_PAGE];
    return &page[index % VBUF_HANDLE_PAGE];
}

static uint32_t new_index(struct vbuf_handles *table)
{
    uint32_t index = table->used + 1;
    if (index == VBUF_HANDLE_LIMIT)
        return 0;
    if (!table->pages[index / VBUF_HANDLE_PAGE]) {
        struct vbuf_handle_entry *page = calloc(VBUF_HANDLE_PAGE, sizeof *page);
        if (!page)
            return 0;
        table->pages[index / VBUF_HANDLE_PAGE] = page;
    }
    entry_at(table, index)->handle = index;
    return table->used = index;
}

uint32_t vbuf_handles_add(struct vbuf_handles *table, void *object)
{
    uint32_t index = table->first_free;
    if (index)
        table->first_free = entry_at(table, index)->next_free;
    else if (!(index = new_index(table)))
        return 0;
    struct vbuf_handle_entry *entry = entry_at(table, index);
    atomic_store_explicit(&entry->object, object, memory_order_release);
    table->count++;
    return entry->handle;
}

/* Indices are reused oldest first, which makes a generation last as long as it can. */
void vbuf_handles_remove(struct vbuf_handles *table, uint32_t handle)
{
    uint32_t index = handle % VBUF_HANDLE_LIMIT;
    struct vbuf_handle_entry *entry = entry_at(table, index);
    atomic_store_explicit(&entry->object, NULL, memory_order_relaxed);
    atomic_store_explicit(&entry->handle, handle + VBUF_HANDLE_LIMIT, memory_order_relaxed);
    table->count--;
    entry->next_free = 0;
    if (table->first_free)
        entry_at(table, table->last_free)->next_free = index;
    else
        table->first_free = index;
    table->last_free = index;
}

void vbuf_handles_destroy(struct vbuf_handles *table, void (*release)(void *object))
{
    for (uint32_t index = 1; release && index <= table->used; index++) {
        void *object = entry_at(table, index)->object;
        if (object)
            release(object);
    }
    for (size_t page = 0; page < VBUF_HANDLE_PAGE; page++)
        free(table->pages[page]);
    memset(table, 0, sizeof *table);
}
