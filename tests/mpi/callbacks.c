/* Open MPI's own components hang callbacks on requests, and osc/pt2pt relies on their order. */
#include "ompi_config.h"

#include "ompi/request/request.h"

#include "check.h"

#include <unistd.h>

static ompi_request_t *completed[2];
static int completions;

static int note_completion(ompi_request_t *request)
{
    completed[completions++] = request;
    return 0;
}

static void start(ompi_request_t **request)
{
    (*request)->req_complete_cb = note_completion;
    MPI_Start(request);
}

/* The service thread matches the first message, and the second waits for its receive. */
static void receive_both(void)
{
    int values[2];
    ompi_request_t *receives[2];
    for (int i = 0; i < 2; i++)
        MPI_Recv_init(&values[i], 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &receives[i]);
    start(&receives[0]);
    MPI_Send(NULL, 0, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    for (int waited = 0; !counter("unexpected_bytes"); waited++) {
        REQUIRE(waited < 30000);
        usleep(1000);
    }
    start(&receives[1]);
    MPI_Waitall(2, receives, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 2; i++) {
        EXPECT(values[i] == i, "receive %d got message %d", i, values[i]);
        EXPECT(completed[i] == receives[i], "receive %d was called back out of turn", i);
        MPI_Request_free(&receives[i]);
    }
}

static void in_order(void)
{
    exchange(MPI_COMM_WORLD, peer, 8, 0);
    if (rank % 2) {
        receive_both();
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        usleep(50000); /* the receiver leaves MPI */
        for (int i = 0; i < 2; i++)
            MPI_Send(&i, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
    }
    expect_carried(2 * sizeof(int));
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {{"callbacks_in_order", in_order, false}};
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
