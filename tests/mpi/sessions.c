/* sessions COUNT: opens and closes an MPI session that often, which starts vbuf anew each time. */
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

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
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
