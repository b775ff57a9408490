/* vbufctl's commands. Each returns the exit status. */
#ifndef VBUF_CTL_COMMANDS_H
#define VBUF_CTL_COMMANDS_H

#include <stdbool.h>

struct options {
    const char *ompi;          /* NULL for the installation that this build is for */
    const char *component_dir; /* NULL for the installed component */
    bool user;
    bool dry_run;
    bool uninstalling;
    bool json;
    bool once;
};

int enable_command(const struct options *options);
int disable_command(const struct options *options);
int modulefile_command(const struct options *options);
int info_command(const struct options *options);
int top_command(const struct options *options);

#endif
