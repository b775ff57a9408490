#include "util/fork.h"

#include <pthread.h>
#include <unistd.h>

static struct vbuf_list entries = {&entries, &entries};
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static void close_all(void)
{
    for (struct vbuf_list *node; (node = vbuf_list_pop(&entries));)
        close(VBUF_OWNER(node, struct vbuf_unshared, node)->fd);
    unlock();
}

static void prepare_for_forks(void)
{
    pthread_atfork(lock, unlock, close_all);
}

void vbuf_close_in_children(struct vbuf_unshared *entry, int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    entry->fd = fd;
    lock();
    vbuf_list_append(&entries, &entry->node);
    unlock();
}

void vbuf_stop_closing_in_children(struct vbuf_unshared *entry)
{
    lock();
    if (entry->node.next)
        vbuf_list_remove(&entry->node);
    unlock();
}
