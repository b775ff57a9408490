/* Peers that come and go: spawn, connect and disconnect over and over, leaving nothing behind. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SMALL = 100, LARGE = 200000 };

static char *program;
static struct holdings {
    uint64_t connections, queue_pairs, memory, descriptors;
} after_first;

static struct holdings holdings(void)
{
    return (struct holdings){counter("connections"), counter("queue_pairs"),
                             counter("pool_bytes") + counter("shared_bytes"), open_descriptors()};
}

/* The parents may earn a ring for each other meanwhile, and pools keep one slab of a class. */
static bool nothing_grew(void)
{
    struct holdings now = holdings();
    return now.connections <= after_first.connections &&
           now.queue_pairs <= after_first.queue_pairs &&
           now.memory <= after_first.memory + 768 * KIB &&
           now.descriptors <= after_first.descriptors;
}

static void talk(MPI_Comm *others)
{
    int count;
    MPI_Comm_remote_size(*others, &count);
    for (int other = 0; other < count; other++) {
        exchange(*others, other, SMALL, 0);
        exchange(*others, other, LARGE, 1);
    }
    if (has_failed())
        MPI_Abort(*others, 1); /* a child has no other way to fail the check */
}

static void repeat(int times, void (*meet)(MPI_Comm *others))
{
    uint64_t resident = 0;
    for (int time = 0; time < times; time++) {
        MPI_Comm others;
        meet(&others);
        talk(&others);
        if (time == 0) {
            after_first = holdings();
            resident = process_status("RssAnon");
        }
        MPI_Comm_disconnect(&others);
    }
    bool settled = wait_until(nothing_grew, 20);
    struct holdings now = holdings();
    EXPECT(settled, "connections %lu to %lu, QPs %lu to %lu, bytes %lu to %lu, fds %lu to %lu",
           after_first.connections, now.connections, after_first.queue_pairs, now.queue_pairs,
           after_first.memory, now.memory, after_first.descriptors, now.descriptors);
    if (rank == 0)
        printf("resident growth in KiB: %ld\n",
               (int64_t)(process_status("RssAnon") - resident) / 1024);
    /* Under the PML either side may move a message, and a child's counters are not ours to see. */
    expect_carried((uint64_t)times * (pml_is("ob1") ? LARGE : SMALL));
}

static void spawn_child(MPI_Comm *child)
{
    MPI_Comm_spawn(program, (char *[]){"child", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, child,
                   MPI_ERRCODES_IGNORE);
}

static void connect_pair(MPI_Comm *other)
{
    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, other);
        MPI_Close_port(port);
    } else {
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, other);
    }
}

static void spawn_3_times(void)
{
    repeat(3, spawn_child);
}

static void spawn_50_times(void)
{
    repeat(50, spawn_child);
}

static void connect_50_times(void)
{
    repeat(50, connect_pair);
}

/* Two jobs of one rank each, which find each other through the file "port". */
static bool has_no_connection(void)
{
    return counter("connections") == 0;
}

static bool never(void)
{
    return false;
}

static void server(void)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm client;
    MPI_Open_port(MPI_INFO_NULL, port);
    FILE *file = fopen("port.partial", "w");
    REQUIRE(file && fputs(port, file) >= 0 && !fclose(file) && !rename("port.partial", "port"));
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &client);
    talk(&client);
    MPI_Comm_disconnect(&client);
    EXPECT(wait_until(has_no_connection, 60), "the client's death went unnoticed");
    wait_until(never, 4); /* vbuf lets the launcher speak first, for 3 s */
    expect_carried(LARGE);
}

static void aborting_client(void)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;
    FILE *file;
    while (!(file = fopen("port", "r")))
        usleep(1000);
    REQUIRE(fgets(port, sizeof port, file) && !fclose(file));
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &server);
    talk(&server);
    MPI_Comm_disconnect(&server);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int run_child(void)
{
    MPI_Comm parents;
    MPI_Init(NULL, NULL);
    MPI_Comm_get_parent(&parents);
    talk(&parents);
    MPI_Comm_disconnect(&parents);
    return MPI_Finalize();
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"spawn_3_times", spawn_3_times, true},        {"spawn_50_times", spawn_50_times, false},
        {"connect_50_times", connect_50_times, false}, {"server", server, true},
        {"aborting_client", aborting_client, true},
    };
    if (argc == 2 && strcmp(argv[1], "child") == 0)
        return run_child();
    program = argv[0];
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
