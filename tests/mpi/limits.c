/* Jobs near the limits of a process other than memlock, and what a node mate costs. */
#include "check.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* ulimit -u does not bind root, so this stands in for it. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument)
{
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    Dl_info owner;
    if (getenv("NO_THREAD_FOR_VBUF") && dladdr(run, &owner) && strstr(owner.dli_fname, "btl_vbuf"))
        return EAGAIN;
    return create(thread, attributes, run, argument);
}

static _Atomic int connects;

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    connects++;
    return (int)syscall(SYS_connect, fd, address, length);
}

/* Must be the first contact. It passes far more descriptors than may be in flight at once. */
static void calls_at_once(void)
{
    MPI_Request *requests = allocate(ranks * sizeof(MPI_Request));
    for (int other = 0; other < ranks; other++)
        MPI_Isend(&rank, 1, MPI_INT, other, 0, MPI_COMM_WORLD, &requests[other]);
    for (int other = 0, sender; other < ranks; other++) {
        MPI_Recv(&sender, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        EXPECT(sender == other, "rank %d sent %d", other, sender);
    }
    MPI_Waitall(ranks, requests, MPI_STATUSES_IGNORE);
    free(requests);
    int64_t each = (int64_t)job_total(connects) / ranks;
    EXPECT(each >= ranks - 1 && each < 5 * ranks, "a rank called %ld times for %d mates", each,
           ranks - 1);
    expect_carried(sizeof rank);
}

/* Must be the first contact. Enough rounds for rings, and a size that is read in place. */
static void cost_of_a_mate(void)
{
    enum { ROUNDS = 20, SIZE = 8000 };
    int descriptors = open_descriptors();
    exchange(MPI_COMM_WORLD, peer, 8, 0); /* the service thread gets a heap of its own */
    uint64_t space = process_status("VmSize");
    for (int step = 0; step < ROUNDS * ranks; step++)
        exchange(MPI_COMM_WORLD, (step + ranks - rank) % ranks, SIZE, step);
    expect_carried((uint64_t)ROUNDS * SIZE * ranks * (ranks - 1));
    int64_t each = (int64_t)(process_status("VmSize") - space) / (ranks - 1) / 1024;
    EXPECT(each < 4096, "a mate takes %ld KiB of address space", each);
    descriptors = open_descriptors() - descriptors;
    EXPECT(descriptors < 8, "%d mates take %d descriptors", ranks - 1, descriptors);
}

static void leave_address_space(size_t bytes)
{
    rlim_t limit = process_status("VmSize") + bytes;
    REQUIRE(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
}

static bool gets_ring_without_space(void)
{
    transfer(8, 0);
    leave_address_space(8 * MIB);
    for (int i = 0; i < 200; i++)
        transfer(8, i % 2);
    expect_carried(200 * 8);
    return routed("ring", "messages") > 0;
}

static void first_ring_is_mapped(void)
{
    EXPECT(gets_ring_without_space(), "the ring needed a mapping of its own");
}

/* For a job whose rings are too large to be mapped at first contact. */
static void no_space_for_a_ring(void)
{
    EXPECT(!gets_ring_without_space(), "there was space for a ring");
}

static void no_space_for_a_buffer(void)
{
    char *buffer = allocate(8 * KIB);
    for (int i = 0; i < 4; i++) /* the sender's pool gets a buffer ready */
        transfer(8, i % 2);
    if (rank == 1)
        leave_address_space(0);
    for (;;)
        transfer_in(buffer, 8 * KIB, 0);
}

/* Must be the first contact. */
static void no_descriptors(void)
{
    if (rank == 0)
        REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) == 0);
    transfer(KIB, 0);
}

static void traffic(void)
{
    all_to_all(KIB);
    expect_carried(KIB);
}

enum { STRANGERS = 200, NOBODY = 65534 };

/* Connects again and again to this rank's own listener, as another user, and says nothing. */
static _Noreturn void be_strangers(const struct sockaddr_un *address, socklen_t length, int end)
{
    if (setuid(NOBODY) != 0)
        _exit(1);
    for (int i = 0; i < STRANGERS; i++)
        if (connect(socket(AF_UNIX, SOCK_SEQPACKET, 0), (struct sockaddr *)address, length) != 0)
            _exit(1);
    _exit(read(end, &(char){0}, 1) != 1);
}

static socklen_t find_listener(struct sockaddr_un *address)
{
    for (int fd = 0;; fd++) {
        socklen_t length = sizeof *address;
        REQUIRE(fd < 1024);
        if (getsockname(fd, (struct sockaddr *)address, &length) == 0 &&
            address->sun_family == AF_UNIX && !memcmp(address->sun_path, "\0vbuf-", 6))
            return length;
    }
}

static void other_user(void)
{
    struct sockaddr_un address = {0};
    socklen_t length = find_listener(&address);
    int end[2], status, most = 0;
    REQUIRE(pipe(end) == 0);
    int before = open_descriptors();
    pid_t child = fork();
    if (child == 0)
        be_strangers(&address, length, end[0]);
    for (int look = 0; look < 10000 && counter("refused_connections") < STRANGERS; look++) {
        int held = open_descriptors() - before;
        most = held > most ? held : most;
        usleep(1000);
    }
    REQUIRE(write(end[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    EXPECT(most < 8, "another user made us hold %d descriptors", most);
    EXPECT(counter("refused_connections") == STRANGERS, "not all were turned away");
    transfer(KIB, 0);
    expect_carried(KIB);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"cost_of_a_mate", cost_of_a_mate, true},
        {"calls_at_once", calls_at_once, true},
        {"first_ring_is_mapped", first_ring_is_mapped, true},
        {"no_space_for_a_ring", no_space_for_a_ring, true},
        {"no_space_for_a_buffer", no_space_for_a_buffer, true},
        {"no_descriptors", no_descriptors, true},
        {"traffic", traffic, true},
        {"other_user", other_user, true},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
