/* A buffer's pages are replaced between two transfers: the second must carry the new data. */
#include "check.h"

#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (2 * MIB)
#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

static char *map_at(void *address, size_t size, int flags)
{
    return mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void expect_zero_copy(uint64_t bytes)
{
    uint64_t moved = zero_copied("bytes");
    EXPECT(moved >= bytes, "only %lu of %lu bytes went without a copy", moved, bytes);
}

/* Rank 0 replaces the pages, once as the sender and once as the receiver. */
static void replace_between_transfers(char *buffer, void (*replace)(char *))
{
    for (int sender = 0; sender <= 1; sender++) {
        transfer_in(buffer, SIZE, sender);
        transfer_in(buffer, SIZE, sender); /* without hits, vbuf would stop caching new mappings */
        if (rank == 0)
            replace(buffer);
        transfer_in(buffer, SIZE, sender);
    }
    expect_zero_copy(6 * SIZE);
}

/* Defines a check of private anonymous memory; the block that follows replaces `buffer`. */
#define REPLACEMENT(name)                               \
    static void name##_pages(char *buffer);             \
    static void name(void)                              \
    {                                                   \
        char *pages = map_pages(SIZE);                  \
        replace_between_transfers(pages, name##_pages); \
        munmap(pages, SIZE);                            \
    }                                                   \
    static void name##_pages(char *buffer)

REPLACEMENT(unmap_and_map)
{
    REQUIRE(munmap(buffer, SIZE) == 0);
    REQUIRE(map_at(buffer, SIZE, MAP_FIXED_NOREPLACE) == buffer);
}

REPLACEMENT(discard)
{
    REQUIRE(madvise(buffer, SIZE, MADV_DONTNEED) == 0);
}

REPLACEMENT(map_over)
{
    REQUIRE(map_at(buffer, SIZE, MAP_FIXED) == buffer);
}

REPLACEMENT(remap_onto)
{
    REQUIRE(mremap(map_pages(SIZE), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
}

REPLACEMENT(raw_unmap)
{
    REQUIRE(syscall(SYS_munmap, buffer, SIZE) == 0);
    REQUIRE(map_at(buffer, SIZE, MAP_FIXED_NOREPLACE) == buffer);
}

REPLACEMENT(raw_discard)
{
    REQUIRE(syscall(SYS_madvise, buffer, SIZE, MADV_DONTNEED) == 0);
}

REPLACEMENT(middle_page)
{
    REQUIRE(map_at(buffer + SIZE / 2, PAGE, MAP_FIXED) == buffer + SIZE / 2);
}

static char *attach_segment(void *address, int flags)
{
    int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    REQUIRE(segment >= 0);
    char *attached = shmat(segment, address, flags);
    shmctl(segment, IPC_RMID, NULL);
    REQUIRE(attached != (void *)-1);
    return attached;
}

REPLACEMENT(attach_over)
{
    attach_segment(buffer, SHM_REMAP);
}

static void *unmap_raw(void *buffer)
{
    REQUIRE(syscall(SYS_munmap, buffer, SIZE) == 0);
    return NULL;
}

/* Goes on the moment the address is free, while the other thread may still be in munmap. */
REPLACEMENT(racing_thread)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, unmap_raw, buffer) == 0);
    pthread_detach(thread);
    while (map_at(buffer, SIZE, MAP_FIXED_NOREPLACE) != buffer)
        sched_yield();
}

static void detach_and_attach(char *buffer)
{
    REQUIRE(shmdt(buffer) == 0);
    attach_segment(buffer, 0);
}

static void detach(void)
{
    char *buffer = attach_segment(NULL, 0);
    replace_between_transfers(buffer, detach_and_attach);
    shmdt(buffer);
}

static int mapped_file;

static void empty_and_extend(char *buffer)
{
    (void)buffer;
    REQUIRE(ftruncate(mapped_file, 0) == 0 && ftruncate(mapped_file, SIZE) == 0);
}

static void truncated_file(void)
{
    mapped_file = memfd_create("truncated", 0);
    empty_and_extend(NULL);
    for (int shared = 0; shared <= 1; shared++) {
        char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, shared ? MAP_SHARED : MAP_PRIVATE,
                            mapped_file, 0);
        REQUIRE(buffer != MAP_FAILED);
        replace_between_transfers(buffer, empty_and_extend);
        munmap(buffer, SIZE);
    }
    EXPECT(link_is("shm") || counter("cache_unwatched") > 0, "a mapped file was cached");
    close(mapped_file);
}

static void heap_trim(void)
{
    enum { ROUNDS = 4 };
    mallopt(M_MMAP_THRESHOLD, 4 * SIZE);
    for (int round = 0; round < ROUNDS; round++) {
        char *buffer = allocate(SIZE);
        transfer_in(buffer, SIZE, round % 2);
        free(buffer);
        REQUIRE(malloc_trim(0) == 1);
    }
    expect_zero_copy(ROUNDS * SIZE);
}

static void read_only(void)
{
    static const char constant[MIB] = "the rest is zero";
    char *buffer = map_pages(SIZE);
    transfer_in(buffer, SIZE / 2, 1); /* caches the first half as writable at rank 0 */
    fill(buffer, SIZE, 0);
    REQUIRE(mprotect(buffer + SIZE / 2, SIZE / 2, PROT_READ) == 0);
    const char *sources[] = {constant, buffer + SIZE / 2, buffer + SIZE / 4};
    for (size_t i = 0; i < COUNT(sources); i++) {
        char *in = allocate(MIB);
        MPI_Sendrecv(sources[i], MIB, MPI_BYTE, peer, 0, in, MIB, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        EXPECT(memcmp(in, sources[i], MIB) == 0, "wrong data from source %zu", i);
        free(in);
    }
    transfer_in(buffer, SIZE / 2, 1);
    expect_zero_copy(SIZE + 2 * COUNT(sources) * MIB);
    munmap(buffer, SIZE);
}

static void run_commands(void)
{
    char line[8] = "";
    int status = system("exit 7");
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 7, "system() gave %#x", status);
    FILE *output = popen("echo hello", "r");
    REQUIRE(output && fgets(line, sizeof line, output));
    EXPECT(pclose(output) == 0 && strcmp(line, "hello\n") == 0, "popen() gave '%s'", line);
}

static void forks(void)
{
    enum { NEIGHBOUR = 100 }; /* ordinary data on the same page as the buffer */
    char *memory = allocate(NEIGHBOUR + SIZE), *buffer = memory + NEIGHBOUR, *in = allocate(SIZE);
    MPI_Request requests[2];
    int release_child[2], status;
    transfer_in(buffer, SIZE, 0);
    fill(memory, NEIGHBOUR, 1);
    fill(buffer, SIZE, 2);
    MPI_Irecv(in, SIZE, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(buffer, SIZE, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);
    REQUIRE(pipe(release_child) == 0);
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        REQUIRE(read(release_child[0], &status, 1) == 1);
        verify(memory, NEIGHBOUR, 1);
        verify(buffer, SIZE, 2);
        memset(memory, 0, NEIGHBOUR + SIZE);
        free(memory);
        _exit(has_failed());
    }
    run_commands();
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    verify(in, SIZE, 2);
    /* Copy-on-write must leave the registered pages with the parent. */
    transfer_in(buffer, SIZE, 0);
    transfer_in(buffer, SIZE, 1);
    REQUIRE(write(release_child[1], "", 1) == 1 && waitpid(child, &status, 0) == child);
    EXPECT(status == 0, "the child ended with status %#x", status);
    verify(memory, NEIGHBOUR, 1);
    expect_zero_copy(5 * SIZE);
    close(release_child[0]);
    close(release_child[1]);
    free(memory);
    free(in);
}

/* Memory that is partly registered grows and shrinks as any other. */
static void resize(void)
{
    char *pages = map_pages(SIZE), *block = allocate(SIZE);
    transfer_in(pages + SIZE / 4, SIZE / 2, 0);
    transfer_in(block + SIZE / 4, SIZE / 2, 1);
    fill(pages, SIZE, 1);
    fill(block, SIZE, 2);
    pages = mremap(pages, SIZE, 16 * SIZE, MREMAP_MAYMOVE);
    char *grown = realloc(block, 16 * SIZE);
    REQUIRE(pages != MAP_FAILED && grown);
    verify(pages, SIZE, 1);
    verify(grown, SIZE, 2);
    transfer_in(pages + SIZE / 2, SIZE, 1);
    transfer_in(grown + SIZE / 2, SIZE, 0);
    REQUIRE(mremap(pages, 16 * SIZE, SIZE, 0) == pages);
    transfer_in(pages, SIZE, 0);
    expect_zero_copy(4 * SIZE);
    munmap(pages, SIZE);
    free(grown);
}

static void transfer_pieces(int pieces)
{
    char *buffer = map_pages(SIZE);
    transfer_in(buffer, SIZE, 0);
    for (int i = 0; i < pieces; i++)
        transfer_in(buffer + i * 4001, 64 * KIB, 0);
    expect_zero_copy(SIZE + pieces * 64 * KIB);
    munmap(buffer, SIZE);
}

static void cache_hits(void)
{
    enum { PIECES = 200 };
    transfer_pieces(PIECES);
    uint64_t operations = counter("cache_operations"), misses = counter("cache_misses");
    EXPECT(operations > PIECES && misses * 100 < operations, "%lu misses in %lu operations", misses,
           operations);
}

/* The PML copies these. Once a buffer lasts, it has to be cached again. */
static void used_once(void)
{
    enum { BYTES = 40 * KIB, MAPPINGS = 60, REUSES = 200 };
    for (int i = 0; i < MAPPINGS; i++) {
        char *pages = map_pages(BYTES);
        transfer_in(pages, BYTES, 0);
        munmap(pages, BYTES);
    }
    uint64_t copied = MAPPINGS - zero_copied("messages");
    EXPECT(pml_is("ob1") || copied > MAPPINGS / 3, "only %lu messages were copied", copied);
    char *pages = map_pages(BYTES);
    for (int i = 0; i < REUSES; i++)
        transfer_in(pages, BYTES, 0);
    uint64_t hits = counter("cache_operations") - counter("cache_misses");
    EXPECT(hits > REUSES / 3, "only %lu hits", hits);
    munmap(pages, BYTES);
}

static void nothing_cached(void)
{
    enum { PIECES = 10 };
    transfer_pieces(PIECES);
    EXPECT(counter("cache_unwatched") > PIECES, "only %lu registrations were reported unwatched",
           counter("cache_unwatched"));
}

static int is_ucx(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(library->dlpi_name, "/libucm.so") != NULL;
}

static void ucx_is_loaded(void)
{
    EXPECT(dl_iterate_phdr(is_ucx, NULL), "UCX's memory hooks are not in the process");
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"unmap_and_map", unmap_and_map, false},
        {"discard", discard, false},
        {"map_over", map_over, false},
        {"remap_onto", remap_onto, false},
        {"raw_unmap", raw_unmap, false},
        {"raw_discard", raw_discard, false},
        {"middle_page", middle_page, false},
        {"racing_thread", racing_thread, false},
        {"attach_over", attach_over, false},
        {"detach", detach, false},
        {"truncated_file", truncated_file, false},
        {"heap_trim", heap_trim, false},
        {"read_only", read_only, true},
        {"forks", forks, true},
        {"resize", resize, true},
        {"cache_hits", cache_hits, true},
        {"used_once", used_once, true},
        {"nothing_cached", nothing_cached, true},
        {"ucx_is_loaded", ucx_is_loaded, true},
    };
    return run_checks(argc, argv, MPI_THREAD_FUNNELED, checks, COUNT(checks));
}
