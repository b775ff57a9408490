/* An ordinary two-rank program, which says how many of its messages vbuf carried.
 *
 *   job               exchange checked messages
 *   job until FILE    go on until FILE exists
 *   job sends FILE    the same, but rank 0 only sends, and so never has to poll
 *   job stuck FILE    until FILE exists, rank 1 stays outside MPI while rank 0 floods it
 *   job mismatched FILE  until FILE exists, rank 1 waits for other messages than rank 0 has sent
 *   job tools-first   start MPI_T before MPI, as profilers do
 *   job environment   print the btl parameter that a child process would inherit
 *
 * With a FILE, rank 0 creates FILE.started once the first messages have arrived.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORDS = 1000, FLOOD = 5000, MISMATCHED = 20 };

static unsigned long long count_vbuf_messages(MPI_T_pvar_session session,
                                              MPI_T_pvar_handle *handles, int count)
{
    unsigned long long total = 0, value;
    for (int i = 0; i < count; i++)
        if (MPI_T_pvar_read(session, handles[i], &value) == MPI_SUCCESS)
            total += value;
    return total;
}

static int open_counters(MPI_T_pvar_session session, MPI_T_pvar_handle *handles)
{
    static const char *const routes[] = {"slot", "ring", "pull", "pieces"};
    int count = 0, index, elements;
    for (int i = 0; i < 8; i++) {
        char name[64];
        snprintf(name, sizeof name, "btl_vbuf_%s_%s_messages", i < 4 ? "shm" : "verbs",
                 routes[i % 4]);
        if (MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS &&
            MPI_T_pvar_handle_alloc(session, index, NULL, &handles[count], &elements) ==
                MPI_SUCCESS)
            count++;
    }
    return count;
}

static void exchange(int rank, int round)
{
    int sent[WORDS], received[WORDS];
    for (int i = 0; i < WORDS; i++)
        sent[i] = i * 2 + rank + round;
    MPI_Sendrecv(sent, WORDS, MPI_INT, !rank, 0, received, WORDS, MPI_INT, !rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < WORDS; i++)
        if (received[i] != i * 2 + !rank + round)
            MPI_Abort(MPI_COMM_WORLD, 1);
}

static void exchange_until(int rank, const char *stop_file)
{
    for (int round = 1, stop = 0; !stop; round++) {
        exchange(rank, round);
        usleep(10000);
        stop = access(stop_file, F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

static void send_until(int rank, const char *stop_file)
{
    for (int stop = 0; !stop; usleep(10000)) {
        stop = access(stop_file, F_OK) == 0;
        if (rank == 0)
            MPI_Send(&stop, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(&stop, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void flood_until(int rank, const char *stop_file)
{
    static MPI_Request requests[FLOOD];
    static char payload[WORDS];
    for (int i = 0; rank == 0 && i < FLOOD; i++)
        MPI_Isend(payload, WORDS, MPI_CHAR, 1, 1, MPI_COMM_WORLD, &requests[i]);
    while (access(stop_file, F_OK) != 0)
        usleep(100000);
    for (int i = 0; i < FLOOD; i++) {
        if (rank == 0)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        else
            MPI_Recv(payload, WORDS, MPI_CHAR, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void mismatch_until(int rank, const char *stop_file)
{
    MPI_Request requests[MISMATCHED];
    MPI_Comm other;
    int count = 0, done;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    if (rank == 0) {
        for (; count < MISMATCHED; count++)
            MPI_Issend(NULL, 0, MPI_INT, 1, 100 + count, MPI_COMM_WORLD, &requests[count]);
        MPI_Recv(NULL, 0, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Irecv(NULL, 0, MPI_INT, 0, 7, MPI_COMM_WORLD, &requests[count++]);
        MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, other, &requests[count++]);
        for (; access(stop_file, F_OK) != 0; usleep(10000))
            MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
        for (int i = 0; i < count; i++)
            MPI_Cancel(&requests[i]);
        for (int i = 0; i < MISMATCHED; i++)
            MPI_Recv(NULL, 0, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_INT, 0, 9, MPI_COMM_WORLD);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&other);
}

int main(int argc, char **argv)
{
    int rank, provided;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handles[8];
    int tools_first = argc == 2 && strcmp(argv[1], "tools-first") == 0;
    if (tools_first)
        MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!tools_first)
        MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session);
    int counters = open_counters(session, handles);

    exchange(rank, 0);
    if (argc == 3) {
        char started[4096];
        snprintf(started, sizeof started, "%s.started", argv[2]);
        if (rank == 0 && fclose(fopen(started, "w")) != 0)
            MPI_Abort(MPI_COMM_WORLD, 1);
        if (strcmp(argv[1], "stuck") == 0)
            flood_until(rank, argv[2]);
        else if (strcmp(argv[1], "mismatched") == 0)
            mismatch_until(rank, argv[2]);
        else
            (strcmp(argv[1], "sends") == 0 ? send_until : exchange_until)(rank, argv[2]);
    }

    if (rank == 0 && argc == 2 && strcmp(argv[1], "environment") == 0)
        printf("a child gets btl=%s\n", getenv("OMPI_MCA_btl") ? getenv("OMPI_MCA_btl") : "");
    if (rank == 0)
        printf("vbuf carried %llu messages\n", count_vbuf_messages(session, handles, counters));
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
    MPI_Finalize();
    return 0;
}
