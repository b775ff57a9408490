/* What the MPI test programs share: named checks, byte patterns and vbuf's counters. */
#ifndef VBUF_TESTS_CHECK_H
#define VBUF_TESTS_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct check {
    const char *name;
    void (*run)(void);
    bool on_request; /* needs a job set up for it, so runs only when named */
};

extern int rank, ranks;
extern int peer; /* the other rank of a pair: 0 with 1, 2 with 3 */

/*
 * The main function of `program LINK [CHECK...]`. LINK says what must carry the data: shm, verbs,
 * mixed (both) or none (another BTL). The CHECK "all" stands for those not on request. Rank 0
 * prints "ok NAME" or "FAILED NAME" for each. Nothing is sent before the first check begins.
 * The variable EXPECTED_PML says what must carry the messages: ob1 (if unset), vbuf or either.
 */
int run_checks(int argc, char **argv, int thread_level, const struct check *checks, size_t count);

/* Fails the current check, and goes on so that the other ranks are not left waiting. */
#define EXPECT(condition, ...) ((condition) ? (void)0 : fail(__FILE__, __LINE__, __VA_ARGS__))
void fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool has_failed(void);

/* Ends the job when the test itself cannot go on. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *condition);

void *allocate(size_t size);
void *map_pages(size_t size);

/* Patterns differ between seeds and between offsets, so stale and misplaced bytes both show. */
void fill(void *buffer, size_t size, uint64_t seed);
void verify(const void *buffer, size_t size, uint64_t seed);

/* One checked message between the ranks of a pair; `sender` is 0 or 1. */
void transfer_in(void *buffer, size_t size, int sender);
void transfer(size_t size, int sender);
/* Checked messages both ways at once. */
void exchange(MPI_Comm comm, int other, size_t size, int tag);
void all_to_all(size_t block);

/* For run_checks: once, and before each check. */
void open_counters(const char *link);
void restart_counters(void);
bool link_is(const char *name);
bool pml_is(const char *name);
uint64_t parameter(const char *name);
/* The value of a level, or the growth of a counter since the current check began. */
uint64_t counter(const char *name);
/* A route's "messages" or "bytes" on the expected link. */
uint64_t routed(const char *route, const char *unit);
uint64_t job_total(uint64_t value);
/* Collective: the "messages" or "bytes" that rendezvous moved without a copy, in the whole job. */
uint64_t zero_copied(const char *unit);
/* The expected PML took all that this rank has sent. It is applied after every check. */
void expect_pml(void);
/* Collective: the expected link carried at least this much in the whole job, and no other did. */
void expect_carried(uint64_t bytes);

/* Makes progress until `done` holds; false if it has not within the time. */
bool wait_until(bool (*done)(void), double seconds);
/* A field of /proc/self/status that is given in kB, in bytes. */
uint64_t process_status(const char *field);
/* Starts VmHWM afresh, and returns it. */
uint64_t reset_peak(void);
int open_descriptors(void);

#endif
