/*
 * Enabling for one user. Every Open MPI reads the user's parameter file, so its block only lists
 * the installations that are to use vbuf, and the loader (ompi/loader.c) does the rest. Each
 * function prints what changes, and returns whether anything does.
 */
#ifndef VBUF_CTL_USER_BLOCK_H
#define VBUF_CTL_USER_BLOCK_H

#include "tools/ompi.h"
#include "tools/param_file.h"

/* Lists the installation, with the folder of its component, and puts the loader in place. */
bool user_block_add(const struct ompi *ompi, const char *folder, const struct param_file *file,
                    const struct param_file *site, bool dry_run);
/* Removes the block and the loader. */
bool user_block_remove(const struct ompi *ompi, const struct param_file *file, bool dry_run);
/* These do so only if no other installation is listed. */
bool user_block_remove_installation(const struct ompi *ompi, const struct param_file *file,
                                    bool dry_run);
bool user_block_remove_folder(const struct ompi *ompi, const struct param_file *file,
                              const char *folder, bool dry_run);

#endif
