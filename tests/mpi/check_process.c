/* What the kernel says of this process. */
#include "check.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
