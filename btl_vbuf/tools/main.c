/* vbufctl's command line. */
#include "tools/commands.h"
#include "tools/files.h"
#include "tools/text.h"

#include <getopt.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: vbufctl COMMAND [OPTION...]\n"
    "Set up and inspect vbuf, an RDMA transport for Open MPI.\n"
    "\n"
    "  info        this node's devices and limits, and whether mpirun would use vbuf\n"
    "  check       test every rail between hosts: mpirun --map-by node vbufctl check\n"
    "  top         the ranks running on this node, and what each is waiting for\n"
    "  enable      make a plain mpirun use vbuf\n"
    "  disable     undo enable\n"
    "  modulefile  print an Lmod modulefile that does what enable does\n"
    "\n"
    "  --json               print JSON (info, check, top)\n"
    "  --once               print once, even on a terminal (top)\n"
    "  --user               edit ~/.openmpi/mca-params.conf, not the site's (enable, disable)\n"
    "  --dry-run            show the changes without making them (enable, disable)\n"
    "  --ompi DIR           the Open MPI installed under DIR (info, enable, disable, modulefile)\n"
    "  --component-dir DIR  use the mca_btl_vbuf.so in DIR (enable, modulefile)\n"
    "  --uninstalling       undo only what enables this copy, for site and user (disable)\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 on success, 1 on a failure or a fault found by check, 2 on wrong usage.\n";

enum option_flag {
    JSON = 1 << 8,
    ONCE = 1 << 9,
    USER = 1 << 10,
    DRY_RUN = 1 << 11,
    OMPI = 1 << 12,
    COMPONENT = 1 << 13,
    UNINSTALLING = 1 << 14,
};

static const struct option known_options[] = {{"json", no_argument, NULL, JSON},
                                              {"once", no_argument, NULL, ONCE},
                                              {"user", no_argument, NULL, USER},
                                              {"dry-run", no_argument, NULL, DRY_RUN},
                                              {"ompi", required_argument, NULL, OMPI},
                                              {"component-dir", required_argument, NULL, COMPONENT},
                                              {"uninstalling", no_argument, NULL, UNINSTALLING},
                                              {"help", no_argument, NULL, 'h'},
                                              {"version", no_argument, NULL, 'V'},
                                              {NULL, 0, NULL, 0}};

/* The check is a program of its own, so that the other commands work when MPI does not. */
static int check_command(const struct options *options)
{
    char *program = private_file("vbuf-check");
    execv(program, (char *[]){program, options->json ? "--json" : NULL, NULL});
    die("cannot run %s: %m", program);
}

static const struct command {
    const char *name;
    int (*run)(const struct options *);
    int accepted_options;
} commands[] = {{"info", info_command, JSON | OMPI},
                {"check", check_command, JSON},
                {"top", top_command, JSON | ONCE},
                {"enable", enable_command, USER | DRY_RUN | OMPI | COMPONENT},
                {"disable", disable_command, USER | DRY_RUN | OMPI | UNINSTALLING},
                {"modulefile", modulefile_command, OMPI | COMPONENT},
                {NULL, NULL, 0}};

static int wrong_usage(const char *mistake)
{
    if (mistake)
        fprintf(stderr, "vbufctl: %s\n", mistake);
    fputs("Try 'vbufctl --help'.\n", stderr);
    return EXIT_USAGE;
}

static int run_command(const char *name, int given, struct options *options)
{
    const struct command *command = commands;
    while (command->name && strcmp(command->name, name) != 0)
        command++;
    if (!command->name)
        return wrong_usage(format("there is no command '%s'", name));
    for (const struct option *option = known_options; option->val >= JSON; option++)
        if (given & option->val & ~command->accepted_options)
            return wrong_usage(format("%s has no option --%s", name, option->name));
    options->json = given & JSON;
    options->once = given & ONCE;
    options->user = given & USER;
    options->dry_run = given & DRY_RUN;
    options->uninstalling = given & UNINSTALLING;
    int status = command->run(options);
    if (fflush(stdout) != 0)
        die("cannot write the output: %m");
    return status;
}

int main(int argc, char **argv)
{
    struct options options = {0};
    int given = 0;
    setlocale(LC_CTYPE, "C.UTF-8");
    argv[0] = "vbufctl";
    for (int option; (option = getopt_long(argc, argv, "h", known_options, NULL)) != -1;) {
        if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage
                                : "vbufctl " VBUFCTL_VERSION ", built for Open MPI " BUILT_FOR "\n",
                  stdout);
            return EXIT_SUCCESS;
        }
        if (option == '?')
            return wrong_usage(NULL);
        if (option & (OMPI | COMPONENT) && !*optarg)
            return wrong_usage("an option that takes a folder was given an empty name");
        if (option == OMPI)
            options.ompi = optarg;
        if (option == COMPONENT)
            options.component_dir = optarg;
        given |= option;
    }
    if (optind == argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (optind + 1 < argc)
        return wrong_usage(format("unexpected argument '%s'", argv[optind + 1]));
    return run_command(argv[optind], given, &options);
}
