#ifndef VBUF_THREAD_H
#define VBUF_THREAD_H

#include "base/common.h"

#include <pthread.h>
#include <signal.h>

/* Starts a named thread that none of the program's signals is delivered to. */
static inline bool vbuf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                     void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}

#endif
