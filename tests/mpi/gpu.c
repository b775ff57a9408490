/*
 * A made-up GPU for Open MPI 5 and later: memory that faults when the processor touches it, and an
 * accelerator module that copies through a second mapping of it. No real device is involved.
 */
#include "check.h"

#if OMPI_MAJOR_VERSION >= 5
#include "opal_config.h"

#include "opal/mca/accelerator/accelerator.h"
#include "opal/mca/accelerator/base/base.h"
#endif

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEVICE_SIZE (4 * MIB)

static char *device, *backdoor;

static bool on_device(const void *address)
{
    return (uintptr_t)address - (uintptr_t)device < DEVICE_SIZE;
}

static void *reachable(const void *address)
{
    return on_device(address) ? backdoor + ((const char *)address - device) : (void *)address;
}

#if OMPI_MAJOR_VERSION >= 5
static int check_address(const void *address, int *id, uint64_t *flags)
{
    *id = 0;
    *flags = 0;
    return on_device(address);
}

static int copy(int to_id, int from_id, void *to, const void *from, size_t size,
                opal_accelerator_transfer_type_t type)
{
    (void)to_id, (void)from_id, (void)type;
    memmove(reachable(to), reachable(from), size);
    return 0;
}

static void plug_in(void)
{
    if (device)
        return;
    int fd = memfd_create("device", 0);
    REQUIRE(fd >= 0 && ftruncate(fd, DEVICE_SIZE) == 0);
    backdoor = mmap(NULL, DEVICE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    device = mmap(NULL, DEVICE_SIZE, PROT_NONE, MAP_SHARED, fd, 0);
    REQUIRE(device != MAP_FAILED && backdoor != MAP_FAILED);
    close(fd);
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = copy;
}

/* A PML is chosen during MPI_Init, so for its sake the GPU can be there, under a name, by then. */
int opal_accelerator_base_select(void)
{
    int (*select_real)(void) = dlsym(RTLD_NEXT, "opal_accelerator_base_select");
    int status = select_real();
    if (getenv("GPU_FROM_THE_START")) {
        plug_in();
        memcpy(opal_accelerator_base_selected_component.base_version.mca_component_name, "made_up",
               sizeof "made_up");
    }
    return status;
}
#else
static void plug_in(void)
{
    REQUIRE(!"Open MPI 4 has no accelerator framework");
}
#endif

static void messages(void)
{
    REQUIRE(device || !getenv("GPU_FROM_THE_START"));
    plug_in();
    char *host = allocate(MIB);
    for (int ends = 1; ends <= 3; ends++) /* a bit for each rank whose buffer is on the device */
        for (size_t size = 8; size <= MIB; size *= 2) {
            char *buffer = ends >> rank % 2 & 1 ? device : host;
            if (rank % 2 == 0) {
                fill(reachable(buffer), size, size + ends);
                MPI_Send(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(buffer, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                verify(reachable(buffer), size, size + ends);
            }
        }
    expect_carried(3 * MIB);
    free(host);
}

static void one_sided(void)
{
    plug_in();
    MPI_Win window;
    char *host = allocate(MIB);
    MPI_Win_create(host, MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (size_t size = 8; size <= MIB; size *= 8) {
        fill(backdoor, size, size + rank);
        MPI_Win_fence(0, window);
        MPI_Put(device, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        verify(host, size, size + peer);
        MPI_Get(device + MIB, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        verify(backdoor + MIB, size, size + rank);
    }
    MPI_Win_free(&window);
    expect_carried(256 * KIB);
    free(host);
}

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"messages", messages, false},
        {"one_sided", one_sided, false},
    };
    return run_checks(argc, argv, MPI_THREAD_SINGLE, checks, COUNT(checks));
}
