#include "tools/files.h"

#include "tools/text.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *folder_of(const char *path)
{
    return dirname(format("%s", path));
}

/* It is near vbufctl only in the build folder. */
char *private_file(const char *name)
{
    char self[PATH_MAX];
    const char *folder = realpath("/proc/self/exe", self) ? folder_of(self) : "";
    char *places[] = {format("%s/%s", folder, name), format("%s/.libs/%s", folder, name)};
    for (size_t i = 0; i < VBUF_COUNT(places); i++)
        if (access(places[i], R_OK) == 0)
            return places[i];
    return format(LIBEXEC_DIR "/%s", name);
}

const char *read_file(const char *path, size_t *length)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return NULL;
    const char *bytes = read_all(stream, length);
    int error = errno;
    fclose(stream);
    errno = error;
    return bytes;
}

void replace_file(const char *path, const char *bytes, size_t length)
{
    char target[PATH_MAX];
    struct stat old = {.st_mode = 0644, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
    if (lstat(path, &old) == 0) {
        if (!realpath(path, target) || stat(target, &old) != 0)
            die("cannot follow the link %s: %m", path);
        path = target;
    } else if (mkdir(folder_of(path), 0755) != 0 && errno != EEXIST) {
        die("cannot create %s: %m", folder_of(path));
    }
    /* Under a name that Open MPI does not take for a component's. */
    char *temporary = format("%s/.vbufctl-XXXXXX", folder_of(path));
    int fd = mkstemp(temporary);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "w");
    if (!stream)
        die("cannot write in %s: %m. Without write access, use 'vbufctl enable --user' or "
            "'vbufctl modulefile'",
            folder_of(path));
    if (fwrite(bytes, 1, length, stream) != length || fflush(stream) != 0 ||
        fchown(fd, old.st_uid, old.st_gid) != 0 || fchmod(fd, old.st_mode & ALLPERMS) != 0 ||
        fsync(fd) != 0 || fclose(stream) != 0 || rename(temporary, path) != 0) {
        const char *reason = strerror(errno);
        unlink(temporary);
        die("cannot write %s: %s. It is unchanged", path, reason);
    }
}
