/* Runs the named checks, and collects their failures. */
#include "check.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_REPORTS = 5 };

int rank, ranks, peer;

static atomic_int failures;

void fail(const char *file, int line, const char *format, ...)
{
    if (failures++ >= MAX_REPORTS)
        return;
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments); // NOLINT(clang-analyzer-valist.Uninitialized)
    va_end(arguments);
    printf("  rank %d, %s:%d: %s\n", rank, basename(file), line, text);
    fflush(stdout);
}

bool has_failed(void)
{
    return failures > 0;
}

void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "rank %d, %s:%d: %s does not hold (%s)\n", rank, basename(file), line,
            condition, strerror(errno));
    _exit(2);
}

void *allocate(size_t size)
{
    void *memory = calloc(size ? size : 1, 1);
    REQUIRE(memory);
    return memory;
}

void *map_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    return pages;
}

bool wait_until(bool (*done)(void), double seconds)
{
    double deadline = MPI_Wtime() + seconds;
    while (!done()) {
        if (MPI_Wtime() > deadline)
            return false;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
    return true;
}

static bool run_check(const struct check *check)
{
    failures = 0;
    restart_counters();
    double start = MPI_Wtime();
    check->run();
    expect_pml();
    bool passed = job_total(failures) == 0;
    if (rank == 0)
        printf("%s %s (%.1f s)\n", passed ? "ok" : "FAILED", check->name, MPI_Wtime() - start);
    fflush(stdout);
    return passed;
}

int run_checks(int argc, char **argv, int thread_level, const struct check *checks, size_t count)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s shm|verbs|mixed|none CHECK...\nchecks: all", argv[0]);
        for (size_t i = 0; i < count; i++)
            fprintf(stderr, " %s", checks[i].name);
        fputc('\n', stderr);
        return 2;
    }
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    REQUIRE(provided >= thread_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer = rank ^ 1;
    open_counters(argv[1]);

    bool passed = true;
    for (char **name = argv + 2; *name; name++) {
        bool all = strcmp(*name, "all") == 0, name_is_known = false;
        for (const struct check *check = checks; check < checks + count; check++) {
            if (all ? check->on_request : strcmp(*name, check->name) != 0)
                continue;
            name_is_known = true;
            passed &= run_check(check);
        }
        REQUIRE(name_is_known);
    }
    MPI_T_finalize(); /* Open MPI 4 crashes if this comes second */
    MPI_Finalize();
    return passed ? 0 : 1;
}
