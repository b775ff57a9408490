/*
 * A large message ends for one rank while the other, having posted its side, stays outside MPI.
 * The ranks signal through files in the folder SIGNAL_FOLDER, which both must see.
 */
#include "tagged.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Only so that a failure is reported, instead of hanging the job. */
enum { PATIENCE_MS = 30000 };

static int trial;

static const char *signal_path(const char *event)
{
    static char path[PATH_MAX];
    const char *folder = getenv("SIGNAL_FOLDER");
    REQUIRE(folder);
    snprintf(path, sizeof path, "%s/%s.%d.%d", folder, event, rank / 2, trial);
    return path;
}

static void announce(const char *event)
{
    int file = open(signal_path(event), O_WRONLY | O_CREAT | O_EXCL, 0644);
    REQUIRE(file >= 0 && close(file) == 0);
}

static bool stay_away_until(const char *event)
{
    for (int waited = 0; waited < PATIENCE_MS; waited++) {
        if (access(signal_path(event), F_OK) == 0)
            return true;
        usleep(1000);
    }
    return false;
}

static struct pending post(size_t size)
{
    return is_sender() ? post_send(WORLD, peer, 0, size, trial)
                       : post_receive(WORLD, peer, 0, size);
}

static void finish(struct pending *pending, size_t size)
{
    if (is_sender())
        finish_send(pending);
    else
        finish_receive(pending, peer, 0, size, trial);
}

static void compute(size_t size, bool first)
{
    if (!first) {
        REQUIRE(stay_away_until("waiting"));
        usleep(20000); /* most likely the other rank is inside its call by then */
    }
    struct pending pending = post(size);
    announce("posted");
    EXPECT(stay_away_until("done"), "%zu bytes waited for the rank that posted %s", size,
           first ? "first" : "second");
    finish(&pending, size);
}

static void communicate(size_t size, bool first, bool blocking)
{
    if (first)
        announce("waiting");
    else
        REQUIRE(stay_away_until("posted"));
    if (!blocking) {
        struct pending pending = post(size);
        finish(&pending, size);
    } else if (is_sender()) {
        send_message(WORLD, peer, 0, size, trial);
    } else {
        receive_message(WORLD, peer, 0, size, trial);
    }
    announce("done");
}

static void overlap(bool computes)
{
    exchange(WORLD, peer, 8, 0);
    for (size_t size = 256 * KIB; size <= MIB; size *= 4)
        for (int variant = 0; variant < 4; variant++, trial++) {
            bool computing_rank_first = variant & 1, blocking = variant & 2;
            if (job_total(has_failed()))
                return;
            if (computes)
                compute(size, computing_rank_first);
            else
                communicate(size, !computing_rank_first, blocking);
        }
    expect_carried(5 * MIB);
}

void receiver_computes(void)
{
    overlap(!is_sender());
}

void sender_computes(void)
{
    overlap(is_sender());
}

enum arrival { AWAITED, UNEXPECTED, NONBLOCKING, PROBED, ARRIVALS };

static void receive_by(enum arrival arrival, int *value)
{
    MPI_Message message;
    MPI_Request request;
    if (arrival == UNEXPECTED || arrival == NONBLOCKING)
        MPI_Probe(peer, 0, WORLD, MPI_STATUS_IGNORE);
    if (arrival == PROBED) {
        MPI_Mprobe(peer, 0, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    } else if (arrival == NONBLOCKING) {
        MPI_Irecv(value, 1, MPI_INT, peer, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(value, 1, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* A synchronous send ends although its receiver leaves MPI at once. */
void receiver_leaves(void)
{
    exchange(WORLD, peer, 8, 0);
    for (enum arrival arrival = AWAITED; arrival < ARRIVALS; arrival++, trial++) {
        int value = is_sender() ? trial : -1;
        if (is_sender()) {
            MPI_Ssend(&value, 1, MPI_INT, peer, 0, WORLD);
            announce("done");
        } else {
            receive_by(arrival, &value);
            EXPECT(stay_away_until("done"), "the answer stayed behind in receive %d", arrival);
        }
        EXPECT(value == trial, "the message held %d", value);
        if (job_total(has_failed()))
            return;
    }
    EXPECT(!link_is("none") || counter("tagged_relayed") > 0, "nothing was relayed");
}

static volatile int *tracked;

static void allow_writes(int signal)
{
    (void)signal;
    mprotect((void *)tracked, sizeof *tracked, PROT_READ | PROT_WRITE);
}

/* As a checkpointer does, the program learns of writes by faults. One is the service thread's. */
void write_protected(void)
{
    const int value = 42;
    MPI_Request request = MPI_REQUEST_NULL;
    struct sigaction before;
    tracked = map_pages(sizeof *tracked);
    mprotect((void *)tracked, sizeof *tracked, PROT_READ);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = allow_writes}, &before);
    exchange(WORLD, peer, 8, 0);
    if (is_sender()) {
        REQUIRE(stay_away_until("protected"));
        MPI_Send(&value, 1, MPI_INT, peer, 0, WORLD);
    } else {
        MPI_Irecv((void *)tracked, 1, MPI_INT, peer, 0, WORLD, &request);
        announce("protected");
        for (int waited = 0; *tracked != value && waited < PATIENCE_MS; waited++)
            usleep(1000);
        EXPECT(*tracked == value, "the message waited for the program");
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    sigaction(SIGSEGV, &before, NULL);
}

/* What the rank that computes has copied. Its thread may be late, so it gets several messages. */
static uint64_t help_given(bool computes, int messages)
{
    uint64_t before = counter("shm_helped_bytes"), helped = 0;
    for (; messages-- && !helped; trial++) {
        if (computes)
            compute(32 * MIB, true);
        else
            communicate(32 * MIB, false, true);
        helped = job_total(computes ? counter("shm_helped_bytes") - before : 0);
    }
    return helped;
}

void computing_rank_helps(void)
{
    bool has_own_core = sysconf(_SC_NPROCESSORS_ONLN) >= ranks;
    exchange(WORLD, peer, 8, 0);
    EXPECT((help_given(is_sender(), 20) > 0) == has_own_core, "the sender's help was not as due");
    EXPECT((help_given(!is_sender(), 20) > 0) == has_own_core, "the receiver's was not as due");
}

void computing_rank_is_left_alone(void)
{
    exchange(WORLD, peer, 8, 0);
    EXPECT(!help_given(is_sender(), 2), "the sender was interrupted to copy");
    EXPECT(!help_given(!is_sender(), 2), "the receiver was interrupted to copy");
    expect_carried(128 * MIB);
}
