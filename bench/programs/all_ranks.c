/* All-to-all and halo exchanges. */
#include "mpibench.h"

void open_alltoall(struct trial *t)
{
    map_buffers(t, t->ranks, (long)t->ranks * (t->ranks - 1));
}

void run_alltoall(struct trial *t, long steps)
{
    for (; steps--; t->step++) {
        for (int i = 0; i < t->ranks; i++)
            stamp(t->out + (size_t)i * t->size, t->size, t->step + t->rank);
        MPI_Alltoall(t->out, t->size, MPI_BYTE, t->in, t->size, MPI_BYTE, t->comm);
        for (int i = 0; i < t->ranks; i++)
            check(t->in + (size_t)i * t->size, t->size, t->step + i);
    }
}

/* Lists the neighbours on a periodic 3D grid so that the k-th from either end are opposite. */
static void open_grid(struct trial *t, bool faces_only)
{
    int extent[3] = {0}, count = 0;
    MPI_Dims_create(t->ranks, 3, extent);
    for (int direction = 0; direction < 27; direction++) {
        int neighbour = 0, axes_moved = 0;
        for (int axis = 0, digits = direction, scale = 1; axis < 3; axis++, digits /= 3) {
            int move = digits % 3 - 1;
            neighbour += (t->rank / scale + extent[axis] + move) % extent[axis] * scale;
            scale *= extent[axis];
            axes_moved += move != 0;
        }
        if (axes_moved == 1 || (axes_moved > 1 && !faces_only))
            t->neighbours[count++] = neighbour;
    }
    map_buffers(t, count, (long)count * t->ranks);
}

void open_halo(struct trial *t)
{
    open_grid(t, true);
}

void open_halo26(struct trial *t)
{
    open_grid(t, false);
}

void run_halo(struct trial *t, long steps)
{
    MPI_Request requests[2 * MAX_NEIGHBOURS];
    int count = t->buffers;
    for (; steps--; t->step++) {
        for (int i = 0; i < count; i++)
            MPI_Irecv(t->in + i * t->stride, t->size, MPI_BYTE, t->neighbours[i], count - 1 - i,
                      t->comm, &requests[i]);
        for (int i = 0; i < count; i++)
            MPI_Isend(stamp(t->out + i * t->stride, t->size, t->step + t->rank), t->size, MPI_BYTE,
                      t->neighbours[i], i, t->comm, &requests[count + i]);
        MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < count; i++)
            check(t->in + i * t->stride, t->size, t->step + t->neighbours[i]);
    }
}
