/* Rank 0 accesses doubles in rank 1's window, and flushes each access. Rank 1 waits inside MPI. */
#include "mpibench.h"

static enum access access_of(const struct trial *t)
{
    return t->variant & ~ALLOCATED;
}

static int last_of(const struct trial *t)
{
    return (access_of(t) == PUT_STRIDED ? 2 : 1) * (doubles_in(t) - 1);
}

void open_window(struct trial *t)
{
    MPI_Aint bytes = (last_of(t) + 1) * (MPI_Aint)sizeof(double);
    open_strided(t);
    t->messages = 1;
    t->exposed = (double *)t->in;
    if (t->variant & ALLOCATED)
        MPI_Win_allocate(bytes, sizeof(double), MPI_INFO_NULL, t->comm, &t->exposed, &t->window);
    else
        MPI_Win_create(t->exposed, bytes, sizeof(double), MPI_INFO_NULL, t->comm, &t->window);
    for (int i = 0; i <= last_of(t); i++)
        t->exposed[i] = access_of(t) == GET;
    for (int i = 0; i < doubles_in(t); i++)
        ((double *)t->out)[i] = 1;
    MPI_Win_lock_all(0, t->window);
}

/* Leaves the target's doubles at 1, or for the others at the number of steps. */
static void access_once(struct trial *t)
{
    int count = doubles_in(t);
    double *out = (double *)t->out;
    int64_t old = -1, step = (int64_t)t->step, next = step + 1, one = 1;
    switch (access_of(t)) {
    case PUT:
    case PUT_STRIDED:
        out[0] = out[count - 1] = (double)next;
        MPI_Put(out, count, MPI_DOUBLE, 1, 0, access_of(t) == PUT ? count : 1,
                access_of(t) == PUT ? MPI_DOUBLE : t->column, t->window);
        break;
    case GET:
        out[count - 1] = 0;
        MPI_Get(out, count, MPI_DOUBLE, 1, 0, count, MPI_DOUBLE, t->window);
        break;
    case ACCUMULATE:
        MPI_Accumulate(out, count, MPI_DOUBLE, 1, 0, count, MPI_DOUBLE, MPI_SUM, t->window);
        break;
    case FETCH_AND_OP:
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 1, 0, MPI_SUM, t->window);
        break;
    default:
        MPI_Compare_and_swap(&next, &step, &old, MPI_INT64_T, 1, 0, t->window);
    }
    MPI_Win_flush(1, t->window);
    if (access_of(t) == GET)
        check_double(out[count - 1], 1);
    if (access_of(t) >= FETCH_AND_OP)
        check_double((double)old, (double)step);
}

void run_one_sided(struct trial *t, long steps)
{
    for (; steps--; t->step++)
        if (t->rank == 0)
            access_once(t);
    MPI_Barrier(t->comm);
    MPI_Win_sync(t->window);
    if (t->rank == 1 && access_of(t) != GET && access_of(t) < FETCH_AND_OP)
        check_double(t->exposed[last_of(t)], (double)t->step);
}

void open_fenced(struct trial *t)
{
    map_buffers(t, 1, 2);
    MPI_Win_create(t->in, t->size, 1, MPI_INFO_NULL, t->comm, &t->window);
}

/* Here both ranks are origins, and touch all their data. */
void run_fenced(struct trial *t, long steps)
{
    for (; steps--; t->step++) {
        fill_all(t);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, t->window);
        MPI_Put(t->out, t->size, MPI_BYTE, 1 - t->rank, 0, t->size, MPI_BYTE, t->window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, t->window);
        check_all(t);
    }
}

void close_fenced(struct trial *t)
{
    MPI_Win_free(&t->window);
}

void close_window(struct trial *t)
{
    MPI_Win_unlock_all(t->window);
    MPI_Win_free(&t->window);
    close_strided(t);
}
