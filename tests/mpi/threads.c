/* MPI_THREAD_MULTIPLE: eight threads a rank leave a barrier and communicate at once. */
#include "check.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 8, SLICE = 50000 };

static pthread_barrier_t start;
static void (*work)(int thread);
static MPI_Win window;

static void *run_thread(void *thread)
{
    pthread_barrier_wait(&start);
    work((int)(intptr_t)thread);
    return NULL;
}

static void run_threads(void (*function)(int thread))
{
    pthread_t threads[THREADS];
    work = function;
    pthread_barrier_init(&start, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, run_thread, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
}

static int rounds(void)
{
    return link_is("shm") ? 50 : 2;
}

static void exchange_with_all(int thread)
{
    static const size_t sizes[] = {8, 3000, 30000, 100000};
    for (int step = 0; step < rounds() * ranks; step++)
        for (size_t i = 0; i < COUNT(sizes); i++)
            exchange(MPI_COMM_WORLD, (step + thread + ranks - rank) % ranks,
                     sizes[(i + thread) % COUNT(sizes)], step * THREADS + thread);
}

static void first_contact(void)
{
    run_threads(exchange_with_all);
    expect_carried((uint64_t)133008 * THREADS * rounds() * ranks * (ranks - 1));
    EXPECT(counter("connections") == (uint64_t)ranks - 1, "%lu connections for %d peers",
           counter("connections"), ranks - 1);
}

static void put_and_get_slice(int thread)
{
    char *out = allocate(SLICE), *in = allocate(SLICE);
    MPI_Aint slice = (MPI_Aint)thread * SLICE;
    for (int round = 0; round < rounds(); round++) {
        fill(out, SLICE, round * THREADS + thread);
        MPI_Put(out, SLICE, MPI_BYTE, peer, slice, SLICE, MPI_BYTE, window);
        MPI_Win_flush(peer, window);
        MPI_Get(in, SLICE, MPI_BYTE, peer, slice, SLICE, MPI_BYTE, window);
        MPI_Win_flush(peer, window);
        verify(in, SLICE, round * THREADS + thread);
    }
    free(out);
    free(in);
}

static void one_window(void)
{
    static char memory[THREADS * SLICE];
    MPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    run_threads(put_and_get_slice);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    EXPECT(routed("put", "bytes") >= sizeof memory * rounds(), "vbuf did not carry the puts");
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"first_contact", first_contact, false},
        {"one_window", one_window, false},
    };
    return run_checks(argc, argv, MPI_THREAD_MULTIPLE, checks, COUNT(checks));
}
