#ifndef VBUF_THREAD_H
#define VBUF_THREAD_H

#include "util/common.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* pthread_create says EAGAIN both at the limit on threads and with no room for a stack. */
static inline int vbuf_thread_error(int error)
{
    pthread_attr_t defaults;
    size_t size;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &size);
    pthread_attr_destroy(&defaults);
    void *stack = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED)
        return ENOMEM;
    munmap(stack, size);
    return error;
}

/* Starts a named thread that blocks all signals but SIGSEGV and SIGBUS, or sets errno. */
static inline bool vbuf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                     void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* a fault with these blocked would pass over the program's handler */
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        errno = vbuf_thread_error(error);
    else
        pthread_setname_np(*thread, name);
    return !error;
}

/* Inline, since a return to a caller from before a context switch is always mispredicted. */
VBUF_INLINE void vbuf_yield(void)
{
#ifdef __x86_64__
    long call = SYS_sched_yield;
    __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
#else
    sched_yield();
#endif
}

#endif
