/* vbuf's parameters and counters, and what they must show of the link and the PML. */
#include "check.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "btl_vbuf_"
enum { MAX_VARIABLES = 128, NAME_SIZE = 128 };

static const char *expected_link, *expected_pml;
static atomic_ulong sends; /* of the current check */
static MPI_T_pvar_session session;
static size_t variable_count;
static struct variable {
    char name[NAME_SIZE];
    MPI_T_pvar_handle handle;
    bool is_level;
    uint64_t at_start;
} variables[MAX_VARIABLES];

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

void open_counters(const char *link)
{
    expected_link = link;
    expected_pml = getenv("EXPECTED_PML");
    if (!expected_pml)
        expected_pml = "ob1";
    REQUIRE(pml_is("ob1") || pml_is("vbuf") || pml_is("either"));
    open_variables();
}

void restart_counters(void)
{
    sends = 0;
    for (size_t i = 0; i < variable_count; i++)
        variables[i].at_start = variables[i].is_level ? 0 : read_variable(&variables[i]);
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
