/* The job with which scripts/install ends: messages of many sizes each way, all checked. */
#include <mpi.h>
#include <stdio.h>

enum { LARGE = 1 << 18 };

static int out[LARGE], in[LARGE];

int main(int argc, char **argv)
{
    int rank, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int count = 1; count <= LARGE; count *= 8) {
        for (int i = 0; i < count; i++)
            out[i] = count + 2 * i + rank;
        MPI_Sendrecv(out, count, MPI_INT, !rank, 0, in, count, MPI_INT, !rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            wrong += in[i] != count + 2 * i + !rank;
    }
    if (wrong)
        fprintf(stderr, "rank %d received %d wrong numbers\n", rank, wrong);
    MPI_Finalize();
    return wrong != 0;
}
