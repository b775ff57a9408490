/* Preloaded, this stands in for a broken transport: receives complete but deliver nothing. */
#include <mpi.h>

static char elsewhere[1 << 16];

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    (void)buffer;
    return PMPI_Recv(elsewhere, count, type, source, tag, comm, status);
}

int MPI_Irecv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    (void)buffer;
    return PMPI_Irecv(elsewhere, count, type, source, tag, comm, request);
}
