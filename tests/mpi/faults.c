/* Two ranks keep up checked two-way and one-sided traffic while rank 0 breaks the lab's fabric. */
#include "check.h"

#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WINDOW_DATA = 100000, ROUNDS_AFTERWARDS = 3, RETURN_SECONDS = 60 };

static MPI_Win window;
static struct {
    int64_t tickets;
    char data[WINDOW_DATA];
} exposed;
static int64_t rounds;

static void open_window(void)
{
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
}

static void close_window(void)
{
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void traffic_round(void)
{
    static const size_t sizes[] = {8, 200, 5000, 30000, MIB};
    static char out[WINDOW_DATA], in[WINDOW_DATA];
    for (size_t i = 0; i < COUNT(sizes); i++)
        exchange(MPI_COMM_WORLD, peer, sizes[i], (int)rounds);

    int64_t one = 1, ticket;
    fill(out, sizeof out, rounds);
    MPI_Put(out, sizeof out, MPI_BYTE, peer, sizeof ticket, sizeof out, MPI_BYTE, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, peer, 0, MPI_SUM, window);
    MPI_Win_flush(peer, window);
    MPI_Get(in, sizeof in, MPI_BYTE, peer, sizeof ticket, sizeof in, MPI_BYTE, window);
    MPI_Win_flush(peer, window);
    verify(in, sizeof in, rounds);
    EXPECT(ticket == rounds, "atomic number %ld fetched %ld", rounds, ticket);
    rounds++;
}

static bool rank_0_says(bool opinion)
{
    MPI_Bcast(&opinion, 1, MPI_C_BOOL, 0, MPI_COMM_WORLD);
    return opinion;
}

/* Runs a shell command beside rank 0, with traffic before, during and after it. */
static void traffic_during(const char *command)
{
    pid_t child = 0;
    int status = 0;
    traffic_round();
    if (rank == 0) {
        char *arguments[] = {"sh", "-c", (char *)command, NULL};
        REQUIRE(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ) == 0);
    }
    do
        traffic_round();
    while (rank_0_says(rank == 0 && waitpid(child, &status, WNOHANG) == 0));
    EXPECT(status == 0, "'%s' ended with status %#x", command, status);
    for (int i = 0; i < ROUNDS_AFTERWARDS; i++)
        traffic_round();
}

static void expect_both_rails_in_use(void)
{
    uint64_t first = counter("rail0_bytes"), second = counter("rail1_bytes");
    double deadline = MPI_Wtime() + RETURN_SECONDS;
    bool both;
    do {
        traffic_round();
        both = job_total(counter("rail0_bytes") > first && counter("rail1_bytes") > second) == 2;
    } while (rank_0_says(!both && MPI_Wtime() < deadline));
    EXPECT(both, "a rail stays unused: they carried %lu and %lu bytes",
           counter("rail0_bytes") - first, counter("rail1_bytes") - second);
}

/* The traffic must go on while the fault lasts, and use both rails again after the repair. */
static void survive(const char *fault, const char *repair)
{
    open_window();
    expect_both_rails_in_use();
    traffic_during(fault);
    if (repair)
        traffic_during(repair);
    expect_both_rails_in_use();
    close_window();
    expect_carried(2 * MIB * ROUNDS_AFTERWARDS);
}

static void striping(void)
{
    enum { TRANSFERS = 4 };
    open_window();
    expect_both_rails_in_use();
    close_window();
    uint64_t first = counter("rail0_bytes"), second = counter("rail1_bytes");
    for (int i = 0; i < TRANSFERS; i++)
        transfer(4 * MIB, i % 2);
    first = counter("rail0_bytes") - first;
    second = counter("rail1_bytes") - second;
    if (!pml_is("ob1")) { /* either rank may move a message */
        first = job_total(first) / 2;
        second = job_total(second) / 2;
    }
    EXPECT(first >= 3 * MIB && second >= 3 * MIB, "equal rails carried %lu and %lu bytes of 8 MiB",
           first, second);
}

static void packet_loss(void)
{
    survive("fault lose 5 && sleep 3", "fault repair");
}

static void cut_for_20_seconds(void)
{
    survive("fault cut 0 1 && sleep 20 && fault repair", NULL);
}

static void rail_0_lost(void)
{
    survive("fault cut 0", "fault repair");
}

static void rail_1_lost(void)
{
    survive("fault cut 1", "fault repair");
}

static void link_flap(void)
{
    survive("fault flap 1 && fault flap 0", NULL);
}

static void one_link_flap(void)
{
    open_window();
    expect_both_rails_in_use();
    traffic_during("fault flap 0");
    close_window();
    EXPECT(counter("reconnections") > 0, "the connection never broke");
}

/* For a job whose recovery_timeout is shorter than the stop. */
static void stopped_peer(void)
{
    survive("kill -STOP $PPID && sleep 9 && kill -CONT $PPID", NULL);
}

static void stranger(void)
{
    survive("fault intrude $PPID", NULL);
    EXPECT(rank == 1 || counter("refused_connections") > 0, "no refusal was counted");
}

static void no_rail_returns(void)
{
    survive("fault cut 0 1", NULL);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"striping", striping, false},
        {"packet_loss", packet_loss, false},
        {"rail_0_lost", rail_0_lost, false},
        {"rail_1_lost", rail_1_lost, false},
        {"link_flap", link_flap, true},
        {"one_link_flap", one_link_flap, true},
        {"cut_for_20_seconds", cut_for_20_seconds, false},
        {"stopped_peer", stopped_peer, true},
        {"stranger", stranger, true},
        {"no_rail_returns", no_rail_returns, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
