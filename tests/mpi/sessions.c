/*
 * sessions COUNT [world]: opens and closes an MPI session that often, which starts vbuf anew each
 * time. With `world`, MPI_Init and MPI_Finalize come first.
 */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>

#if OMPI_MAJOR_VERSION >= 5
static void run_session(int number)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "vbuf.sessions", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    for (size_t size = 1; size <= MIB; size *= 16)
        exchange(comm, rank ^ 1, size, number);
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

/* The requests keep their communicators from ending, and a session uses those numbers again. */
static void leave_communicators_behind(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 4; i++) {
        MPI_Comm comm;
        MPI_Request request;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        exchange(comm, rank ^ 1, 8, 0);
        MPI_Recv_init(NULL, 0, MPI_BYTE, rank ^ 1, 0, comm, &request);
    }
    MPI_Finalize();
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    if (argc > 2)
        leave_communicators_behind();
    run_session(0);
    int descriptors = open_descriptors();
    for (int number = 1; number < atoi(argv[1]); number++)
        run_session(number);
    if (rank == 0)
        printf("descriptors leaked: %d\n", open_descriptors() - descriptors);
    EXPECT(process_status("VmPin") == 0, "memory is still pinned");
    return has_failed();
}
#else
int main(void)
{
    fputs("sessions need Open MPI 5 or later\n", stderr);
    return 2;
}
#endif
