/* Preloaded, it makes a job hang in its first blocking send. */
#include <mpi.h>
#include <unistd.h>

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm)
{
    (void)buffer, (void)count, (void)type, (void)rank, (void)tag, (void)comm;
    for (;;)
        pause();
}
