/* The simulator's command line. */
#include "scenarios.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct scenario {
    const char *name;
    void (*run)(uint64_t seed);
    uint64_t quick_seeds;
    const char *summary;
};

#define ENTRY(name, seeds, summary) {#name, scenario_##name, seeds, summary},
static const struct scenario scenarios[] = {SIM_SCENARIOS(ENTRY)};

static const char *program;
static char replay[512];

/* Sanitizers are to abort too, so that their reports also end with the seed. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "abort_on_error=1";
}

const char *__ubsan_default_options(void);
const char *__ubsan_default_options(void)
{
    return "abort_on_error=1:halt_on_error=1:print_stacktrace=1";
}

static void print_replay(int signal_number)
{
    if (write(STDERR_FILENO, replay, strlen(replay)) < 0 || signal_number == SIGABRT)
        _exit(EXIT_FAILURE);
    raise(signal_number);
}

static void run(const struct scenario *scenario, uint64_t first, uint64_t count)
{
    for (uint64_t seed = first; seed - first < count; seed++) {
        snprintf(replay, sizeof replay,
                 "Seed %" PRIu64 " failed. Replay it with: %s --trace %s %" PRIu64 "\n", seed,
                 program, scenario->name, seed);
        sim_reset(seed);
        scenario->run(seed);
    }
    sim_reset(0);
    printf("ok %s, %" PRIu64 " seeds: %s\n", scenario->name, count, scenario->summary);
    fflush(stdout);
}

static int usage(void)
{
    fprintf(stderr,
            "usage: %s --list | [--trace] [SCENARIO [FIRST_SEED [COUNT]]]\n"
            "With no scenario, runs the quick set. --list prints its arguments. Scenarios:\n",
            program);
    for (size_t i = 0; i < VBUF_COUNT(scenarios); i++)
        fprintf(stderr, "  %-17s %s\n", scenarios[i].name, scenarios[i].summary);
    return 2;
}

static int list_quick_set(void)
{
    for (size_t i = 0; i < VBUF_COUNT(scenarios); i++)
        if (scenarios[i].quick_seeds > 0)
            printf("%s 0 %" PRIu64 "\n", scenarios[i].name, scenarios[i].quick_seeds);
    return 0;
}

static bool read_number(const char *text, uint64_t *number)
{
    *number = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")];
}

int main(int argc, char **argv)
{
    program = argv[0];
    if (argc == 2 && !strcmp(argv[1], "--list"))
        return list_quick_set();
    sim.trace = argc > 1 && !strcmp(argv[1], "--trace");
    argc -= sim.trace;
    argv += sim.trace;
    uint64_t first = 0, count = 1;
    if (argc > 4 || (argc > 2 && !read_number(argv[2], &first)) ||
        (argc > 3 && !read_number(argv[3], &count)))
        return usage();

    const struct sigaction action = {.sa_handler = print_replay, .sa_flags = SA_RESETHAND};
    struct sigaction previous;
    sigaction(SIGABRT, &action, NULL);
    if (sigaction(SIGSEGV, NULL, &previous) == 0 && previous.sa_handler == SIG_DFL)
        sigaction(SIGSEGV, &action, NULL);

    for (const struct scenario *each = scenarios; each < scenarios + VBUF_COUNT(scenarios);
         each++) {
        if (argc == 1 && each->quick_seeds > 0)
            run(each, 0, each->quick_seeds);
        if (argc > 1 && !strcmp(argv[1], each->name)) {
            run(each, first, count);
            return 0;
        }
    }
    return argc == 1 ? 0 : usage();
}
