/* Reads vbuf's counters through MPI_T, over the timed batches only. */
#include "mpibench.h"

#include <stdio.h>
#include <string.h>

#define PREFIX "btl_vbuf_"

enum { MAX_COUNTERS = 128, MAX_NAME = 128, OB1_HEADER_ROOM = 128 };

static bool is_open;
static MPI_T_pvar_session session;
static int count;
static char names[MAX_COUNTERS][MAX_NAME];
static MPI_T_pvar_handle handles[MAX_COUNTERS];
static unsigned long long growth[MAX_COUNTERS];

void counters_open(void)
{
    int level, variables;
    MPI_Query_thread(&level);
    MPI_T_init_thread(level, &level);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_num(&variables);
    is_open = true;
    for (int i = 0; i < variables && count < MAX_COUNTERS; i++) {
        int name_length = MAX_NAME, no_text = 0, class, unused;
        MPI_Datatype type;
        MPI_T_enum values;
        if (MPI_T_pvar_get_info(i, names[count], &name_length, &unused, &class, &type, &values,
                                NULL, &no_text, &unused, &unused, &unused,
                                &unused) == MPI_SUCCESS &&
            class == MPI_T_PVAR_CLASS_COUNTER &&
            strncmp(names[count], PREFIX, strlen(PREFIX)) == 0 &&
            MPI_T_pvar_handle_alloc(session, i, NULL, &handles[count], &unused) == MPI_SUCCESS)
            count++;
    }
}

static void add_readings(int sign)
{
    for (int i = 0; i < count; i++) {
        unsigned long long reading;
        MPI_T_pvar_read(session, handles[i], &reading);
        growth[i] += sign * reading;
    }
}

void counters_resume(void)
{
    add_readings(-1);
}

void counters_pause(void)
{
    add_readings(+1);
}

void counters_print_and_clear(MPI_Comm comm)
{
    unsigned long long sums[MAX_COUNTERS] = {0}; /* stays 0 on all ranks but the first */
    MPI_Reduce(growth, sums, count, MPI_UNSIGNED_LONG_LONG, MPI_SUM, 0, comm);
    for (int i = 0; i < count; i++)
        if (sums[i])
            printf(" %s=%llu", names[i] + strlen(PREFIX), sums[i]);
    memset(growth, 0, sizeof growth);
}

void counters_close(void)
{
    if (!is_open)
        return;
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
}

size_t largest_eager_message(void)
{
    int index, unused;
    MPI_T_cvar_handle handle;
    size_t limit = 0;
    if (!is_open || MPI_T_cvar_get_index(PREFIX "eager_limit", &index) != MPI_SUCCESS)
        fail("the size 'eager' needs vbuf and --counters");
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &unused);
    MPI_T_cvar_read(handle, &limit);
    MPI_T_cvar_handle_free(&handle);
    return limit - OB1_HEADER_ROOM;
}
