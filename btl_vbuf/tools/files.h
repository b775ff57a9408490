/* Reading and replacing whole files. */
#ifndef VBUF_CTL_FILES_H
#define VBUF_CTL_FILES_H

#include <stddef.h>

const char *folder_of(const char *path);
/* One of the files that are installed for vbufctl's own use. */
char *private_file(const char *name);
/* NUL-terminated; NULL with errno if it cannot be read. */
const char *read_file(const char *path, size_t *length);
/* A job that starts meanwhile reads the old contents or the new. Makes the folder if need be. */
void replace_file(const char *path, const char *bytes, size_t length);

#endif
