/* An Open MPI parameter file, in which vbufctl owns one marked block and nothing else.
 * The block goes last, since the last line that sets a parameter wins. */
#ifndef VBUF_CTL_PARAM_FILE_H
#define VBUF_CTL_PARAM_FILE_H

#include <stdbool.h>

/* What was there before the block, so that removing it restores the file exactly. */
enum param_file_origin { ORIGIN_LINES, ORIGIN_UNTERMINATED, ORIGIN_NO_FILE, ORIGIN_NO_FOLDER };

struct param_file {
    const char *path;
    const char *text;      /* as found; empty if there is no file */
    const char *own_text;  /* the owner's part: the text without the block */
    const char *block;     /* empty if there is none */
    const char *component; /* the folder that the block enables directly, or NULL */
    int format;            /* of the block; 0 if there is none */
    enum param_file_origin origin;
};

/* Unless it is to be edited, an unreadable file counts as missing, as it does for Open MPI. */
struct param_file param_file_read(const char *path, bool to_edit);
/* 0 if there is no block. Works whatever state the rest of the file is in. */
int param_file_block_format(const char *path);
/* The value that the owner's lines give a parameter, or NULL. */
const char *param_file_own_value(const struct param_file *file, const char *name);
const char *param_file_block_value(const struct param_file *file, const char *name);

/* Both print the lines that change and return whether there are any. The component may be NULL. */
bool param_file_set_block(const struct param_file *file, const char *component,
                          const char *settings, bool dry_run);
bool param_file_remove_block(const struct param_file *file, bool dry_run);

#endif
