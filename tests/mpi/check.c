#include "check.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PREFIX "btl_vbuf_"
enum { MAX_VARIABLES = 128, NAME_SIZE = 128, MAX_REPORTS = 5 };

int rank, ranks, peer;

static const char *expected_link, *expected_pml;
static atomic_int failures;
static atomic_ulong sends; /* of the current check */
static MPI_T_pvar_session session;
static size_t variable_count;
static struct variable {
    char name[NAME_SIZE];
    MPI_T_pvar_handle handle;
    bool is_level;
    uint64_t at_start;
} variables[MAX_VARIABLES];

void fail(const char *file, int line, const char *format, ...)
{
    if (failures++ >= MAX_REPORTS)
        return;
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments); // NOLINT(clang-analyzer-valist.Uninitialized)
    va_end(arguments);
    printf("  rank %d, %s:%d: %s\n", rank, basename(file), line, text);
    fflush(stdout);
}

bool has_failed(void)
{
    return failures > 0;
}

void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "rank %d, %s:%d: %s does not hold (%s)\n", rank, basename(file), line,
            condition, strerror(errno));
    _exit(2);
}

void *allocate(size_t size)
{
    void *memory = calloc(size ? size : 1, 1);
    REQUIRE(memory);
    return memory;
}

void *map_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    return pages;
}

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
    uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15 + offset * 0xd1342543de82ef95;
    return word ^ word >> 32;
}

void fill(void *buffer, size_t size, uint64_t seed)
{
    size_t whole = size & ~(size_t)7;
    for (size_t at = 0; at < whole; at += 8)
        memcpy((char *)buffer + at, &(uint64_t){pattern_word(seed, at)}, 8);
    memcpy((char *)buffer + whole, &(uint64_t){pattern_word(seed, whole)}, size - whole);
}

void verify(const void *buffer, size_t size, uint64_t seed)
{
    const char *bytes = buffer;
    size_t at = 0;
    while (at + 8 <= size && memcmp(bytes + at, &(uint64_t){pattern_word(seed, at)}, 8) == 0)
        at += 8;
    EXPECT(at + 8 > size && memcmp(bytes + at, &(uint64_t){pattern_word(seed, at)}, size - at) == 0,
           "wrong data at byte %zu of %zu", at, size);
}

void transfer_in(void *buffer, size_t size, int sender)
{
    static uint64_t transfers;
    uint64_t seed = transfers++;
    if (rank % 2 == sender) {
        fill(buffer, size, seed);
        MPI_Send(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        return;
    }
    MPI_Status status;
    int received;
    MPI_Recv(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &received);
    EXPECT((size_t)received == size, "%d bytes arrived of %zu", received, size);
    verify(buffer, size, seed);
}

void transfer(size_t size, int sender)
{
    /* Fences on both sides catch a stray write, and the first also varies the alignment. */
    size_t before = 8 + size % 7, after = 64;
    char *memory = allocate(before + size + after);
    fill(memory, before, size);
    fill(memory + before + size, after, size);
    transfer_in(memory + before, size, sender);
    verify(memory, before, size);
    verify(memory + before + size, after, size);
    free(memory);
}

void exchange(MPI_Comm comm, int other, size_t size, int tag)
{
    int self;
    MPI_Comm_rank(comm, &self);
    char *out = allocate(size), *in = allocate(size);
    uint64_t seed = (size << 20) + (uint64_t)tag * 1000;
    fill(out, size, seed + self);
    MPI_Sendrecv(out, (int)size, MPI_BYTE, other, tag, in, (int)size, MPI_BYTE, other, tag, comm,
                 MPI_STATUS_IGNORE);
    verify(in, size, seed + other);
    free(out);
    free(in);
}

void all_to_all(size_t block)
{
    char *out = allocate(block * ranks), *in = allocate(block * ranks);
    for (int to = 0; to < ranks; to++)
        fill(out + to * block, block, block + rank * ranks + to);
    MPI_Alltoall(out, (int)block, MPI_BYTE, in, (int)block, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < ranks; from++)
        verify(in + from * block, block, block + from * ranks + rank);
    free(out);
    free(in);
}

bool link_is(const char *name)
{
    return strcmp(expected_link, name) == 0;
}

bool pml_is(const char *name)
{
    return strcmp(expected_pml, name) == 0;
}

uint64_t parameter(const char *name)
{
    char full_name[NAME_SIZE];
    int index, count;
    MPI_T_cvar_handle handle;
    size_t value = 0;
    snprintf(full_name, sizeof full_name, PREFIX "%s", name);
    REQUIRE(MPI_T_cvar_get_index(full_name, &index) == MPI_SUCCESS);
    REQUIRE(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) == MPI_SUCCESS);
    REQUIRE(MPI_T_cvar_read(handle, &value) == MPI_SUCCESS);
    MPI_T_cvar_handle_free(&handle);
    return value;
}

static void open_variables(void)
{
    int total, class, unused, level;
    /* Open MPI takes the level given here for all of MPI, and threads would share one request. */
    MPI_Query_thread(&level);
    MPI_T_init_thread(level, &unused);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_num(&total);
    for (int index = 0; index < total; index++) {
        REQUIRE(variable_count < MAX_VARIABLES);
        struct variable *variable = &variables[variable_count];
        int size = NAME_SIZE;
        if (MPI_T_pvar_get_info(index, variable->name, &size, NULL, &class, NULL, NULL, NULL, NULL,
                                NULL, NULL, NULL, NULL) != MPI_SUCCESS ||
            strncmp(variable->name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        REQUIRE(MPI_T_pvar_handle_alloc(session, index, NULL, &variable->handle, &unused) ==
                MPI_SUCCESS);
        variable->is_level = class != MPI_T_PVAR_CLASS_COUNTER;
        variable_count++;
    }
}

static uint64_t read_variable(const struct variable *variable)
{
    unsigned long long value;
    REQUIRE(MPI_T_pvar_read(session, variable->handle, &value) == MPI_SUCCESS);
    return value;
}

static const struct variable *find_variable(const char *name)
{
    for (size_t i = 0; i < variable_count; i++)
        if (strcmp(variables[i].name + strlen(PREFIX), name) == 0)
            return &variables[i];
    return NULL;
}

uint64_t counter(const char *name)
{
    const struct variable *variable = find_variable(name);
    if (variable)
        return read_variable(variable) - variable->at_start;
    EXPECT(variable_count == 0, "vbuf has no variable %s", name);
    return 0; /* vbuf has stepped aside */
}

static uint64_t routed_on(const char *link, const char *route, const char *unit)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_%s_%s", link, route, unit);
    return counter(name);
}

uint64_t routed(const char *route, const char *unit)
{
    return (link_is("verbs") ? 0 : routed_on("shm", route, unit)) +
           (link_is("shm") ? 0 : routed_on("verbs", route, unit));
}

uint64_t job_total(uint64_t value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

/* Under ob1 the receiver always reads. Under vbuf's PML the sender may write instead. */
uint64_t zero_copied(const char *unit)
{
    return job_total(routed("get", unit) + (pml_is("ob1") ? 0 : routed("put", unit)));
}

/* These two count the program's own sends, which the PML's counter has to cover. */
int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm)
{
    sends += to != MPI_PROC_NULL;
    return PMPI_Send(buffer, count, type, to, tag, comm);
}

int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    sends += to != MPI_PROC_NULL;
    return PMPI_Isend(buffer, count, type, to, tag, comm, request);
}

void expect_pml(void)
{
    const struct variable *taken = find_variable("communicators");
    if (pml_is("ob1") && taken)
        EXPECT(counter("tagged_sends") == 0, "vbuf's PML sent messages in place of ob1");
    if (!pml_is("vbuf"))
        return;
    EXPECT(taken && read_variable(taken) > 0, "vbuf's PML has no communicator");
    EXPECT(counter("ob1_communicators") == 0, "communicators were left to ob1");
    EXPECT(counter("tagged_sends") >= sends, "vbuf's PML sent %lu of %lu messages",
           counter("tagged_sends"), (uint64_t)sends);
    EXPECT(link_is("none") || counter("tagged_relayed") == 0, "another BTL relayed messages");
}

void expect_carried(uint64_t bytes)
{
    static const char *const routes[] = {"slot", "ring", "pull", "pieces", "get", "put", "copy"};
    uint64_t shm = 0, verbs = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < COUNT(routes); i++) {
        shm += routed_on("shm", routes[i], "bytes");
        verbs += routed_on("verbs", routes[i], "bytes");
    }
    shm = job_total(shm);
    verbs = job_total(verbs);
    bool right_links = (shm > 0) == (link_is("shm") || link_is("mixed")) &&
                       (verbs > 0) == (link_is("verbs") || link_is("mixed"));
    EXPECT(rank > 0 || (right_links && (link_is("none") || shm + verbs >= bytes)),
           "expected %lu bytes on %s; shm carried %lu and verbs %lu", bytes, expected_link, shm,
           verbs);
    EXPECT(!pml_is("vbuf") || ranks == 1 || counter("tagged_sends") > 0, "vbuf's PML sent nothing");
}

bool wait_until(bool (*done)(void), double seconds)
{
    double deadline = MPI_Wtime() + seconds;
    while (!done()) {
        if (MPI_Wtime() > deadline)
            return false;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
    return true;
}

uint64_t process_status(const char *field)
{
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    REQUIRE(status);
    do
        REQUIRE(fgets(line, sizeof line, status));
    while (strncmp(line, field, strlen(field)) != 0);
    fclose(status);
    return strtoull(line + strlen(field) + 1, NULL, 10) * KIB;
}

uint64_t reset_peak(void)
{
    FILE *control = fopen("/proc/self/clear_refs", "w");
    REQUIRE(control && fputs("5", control) >= 0 && fclose(control) == 0);
    return process_status("VmHWM");
}

int open_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    REQUIRE(folder);
    /* Open MPI 5 forgets one of its own each time that it is asked for the topology. */
    for (struct dirent *entry; (entry = readdir(folder));) {
        char target[PATH_MAX] = "";
        count += readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
                 !strstr(target, "/hwloc.sm");
    }
    closedir(folder);
    return count;
}

static bool run_check(const struct check *check)
{
    failures = 0;
    sends = 0;
    for (size_t i = 0; i < variable_count; i++)
        variables[i].at_start = variables[i].is_level ? 0 : read_variable(&variables[i]);
    double start = MPI_Wtime();
    check->run();
    expect_pml();
    bool passed = job_total(failures) == 0;
    if (rank == 0)
        printf("%s %s (%.1f s)\n", passed ? "ok" : "FAILED", check->name, MPI_Wtime() - start);
    fflush(stdout);
    return passed;
}

int run_checks(int argc, char **argv, int thread_level, const struct check *checks, size_t count)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s shm|verbs|mixed|none CHECK...\nchecks: all", argv[0]);
        for (size_t i = 0; i < count; i++)
            fprintf(stderr, " %s", checks[i].name);
        fputc('\n', stderr);
        return 2;
    }
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    REQUIRE(provided >= thread_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer = rank ^ 1;
    expected_link = argv[1];
    expected_pml = getenv("EXPECTED_PML");
    if (!expected_pml)
        expected_pml = "ob1";
    REQUIRE(pml_is("ob1") || pml_is("vbuf") || pml_is("either"));
    open_variables();

    bool passed = true;
    for (char **name = argv + 2; *name; name++) {
        bool all = strcmp(*name, "all") == 0, name_is_known = false;
        for (const struct check *check = checks; check < checks + count; check++) {
            if (all ? check->on_request : strcmp(*name, check->name) != 0)
                continue;
            name_is_known = true;
            passed &= run_check(check);
        }
        REQUIRE(name_is_known);
    }
    MPI_T_finalize(); /* Open MPI 4 crashes if this comes second */
    MPI_Finalize();
    return passed ? 0 : 1;
}
