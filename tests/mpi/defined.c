/* Under Valgrind: whatever way bytes take into fresh memory, they must count as defined. */
#include "check.h"

#include <stdlib.h>
#include <valgrind/memcheck.h>

static void expect_defined(const char *buffer, size_t size)
{
    char *bits = allocate(size);
    size_t undefined = 0;
    REQUIRE(VALGRIND_GET_VBITS(buffer, bits, size) == 1);
    for (size_t i = 0; i < size; i++)
        undefined += bits[i] != 0;
    EXPECT(!undefined, "%zu of %zu bytes are undefined", undefined, size);
    free(bits);
}

/* The first of each size leaves undefined bytes in the receiver's own pool buffers. */
static void received(void)
{
    static const size_t sizes[] = {100, 8 * KIB, 100 * KIB, MIB};
    for (size_t i = 0; i < 3 * COUNT(sizes); i++) {
        size_t size = sizes[i / 3];
        char *buffer = malloc(size);
        if (i % 3 == 0 && size < 32 * KIB)
            MPI_Sendrecv_replace(buffer, (int)size, MPI_BYTE, peer, 0, peer, 0, MPI_COMM_WORLD,
                                 MPI_STATUS_IGNORE);
        if (rank == 0) {
            fill(buffer, size, i);
            MPI_Send(buffer, (int)size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, (int)size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        expect_defined(buffer, size);
        verify(buffer, size, i);
        free(buffer);
    }
    expect_carried(3 * MIB);
}

static void put_and_fetched(void)
{
    enum { SIZE = 256 * KIB };
    char *exposed = malloc(SIZE), *own = malloc(SIZE), *fetched = malloc(SIZE);
    MPI_Win window;
    fill(own, SIZE, rank);
    MPI_Win_create(exposed, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(own, SIZE, MPI_BYTE, peer, 0, SIZE, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Get(fetched, SIZE, MPI_BYTE, peer, 0, SIZE, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    expect_defined(exposed, SIZE);
    expect_defined(fetched, SIZE);
    verify(exposed, SIZE, peer);
    verify(fetched, SIZE, rank);
    expect_carried(4 * SIZE);
    MPI_Win_free(&window);
    free(exposed);
    free(own);
    free(fetched);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"received", received, false},
        {"put_and_fetched", put_and_fetched, false},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
