/* Times MPI traffic for a given time rather than a given count, so it suits any speed of link. */
#include "mpibench.h"
#include "quiet.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { BATCHES = 5, EAGER_SIZE = -1 };

struct options {
    double seconds, turn_seconds;
    long warmup;
    size_t span;
    bool counters, distance;
};

struct figure {
    const char *text;
    const struct pattern *pattern;
    int size;
};

void fail(const char *format, ...)
{
    int started;
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "mpibench: %s\n", message);
    MPI_Initialized(&started);
    if (started)
        MPI_Abort(MPI_COMM_WORLD, 1);
    exit(2);
}

static _Noreturn void usage(int status)
{
    FILE *to = status ? stderr : stdout;
    fputs("usage: mpirun -np N mpibench [OPTION]... PATTERN:SIZE...    (latency:8 bandwidth:1M)\n"
          "Prints 'PATTERN:SIZE VALUE UNIT' for each: the median of five timed batches.\n\n"
          "  --seconds S    time for each figure, after a warm-up (default 0.15)\n"
          "  --warmup N     at least so many steps of warm-up (default 2)\n"
          "  --span SIZE    the most bytes in a window, or in a set of fresh buffers (64M)\n"
          "  --counters     add the messages sent and the growth of vbuf's counters, summed over\n"
          "                 the ranks; allows the size 'eager', just under vbuf's eager limit\n"
          "  --distance     add the least and the most nanoseconds that a cache line took from\n"
          "                 rank to rank, between the batches; for two ranks with a core each\n"
          "  --turns S      before each figure and at the end, sleep until a line comes on\n"
          "                 standard input; end by SIGALRM after S seconds of being awake\n\n"
          "Patterns of two ranks run on ranks 0 and 1; any others connect to both, then sleep.\n",
          to);
    for (const struct pattern *pattern = patterns; pattern->name; pattern++)
        fprintf(to, "  %-18s %s\n", pattern->name, pattern->help);
    exit(status);
}

static int parse_size(const char *text)
{
    static const char *const suffixes[][3] = {
        {"", "b", "b"}, {"k", "kb", "kib"}, {"m", "mb", "mib"}, {"g", "gb", "gib"}};
    char *suffix;
    unsigned long long number = strtoull(text, &suffix, 10);
    for (int power = 0; isdigit((unsigned char)*text) && power < 4; power++)
        for (int i = 0; i < 3; i++)
            if (strcasecmp(suffix, suffixes[power][i]) == 0 && number <= 1u * INT_MAX >> 10 * power)
                return (int)(number << 10 * power);
    fail("'%s' is not a size under 2G, such as 8, 4k or 1M", text);
}

static double parse_amount(const char *option, const char *text)
{
    char *end;
    double amount = strtod(text, &end);
    if (end == text || *end || !(amount >= 0 && amount <= 1e6))
        fail("%s needs a number from 0 to a million, not '%s'", option, text);
    return amount;
}

static struct figure parse_figure(const char *text)
{
    size_t length = strcspn(text, ":");
    const char *size = text + length + 1;
    for (const struct pattern *p = patterns; text[length] && p->name; p++)
        if (strlen(p->name) == length && strncasecmp(text, p->name, length) == 0)
            return (struct figure){text, p,
                                   strcasecmp(size, "eager") ? parse_size(size) : EAGER_SIZE};
    fail("'%s' is not PATTERN:SIZE; --help lists the patterns", text);
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"seconds", required_argument, NULL, 's'}, {"warmup", required_argument, NULL, 'w'},
        {"span", required_argument, NULL, 'p'},    {"counters", no_argument, NULL, 'c'},
        {"distance", no_argument, NULL, 'd'},      {"turns", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},          {0}};
    struct options options = {.seconds = 0.15, .warmup = 2, .span = 64 << 20};
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (letter == 's')
            options.seconds = parse_amount("--seconds", optarg);
        else if (letter == 'w')
            options.warmup = (long)parse_amount("--warmup", optarg);
        else if (letter == 'p')
            options.span = parse_size(optarg);
        else if (letter == 'c')
            options.counters = true;
        else if (letter == 'd')
            options.distance = true;
        else if (letter == 't')
            options.turn_seconds = parse_amount("--turns", optarg);
        else
            usage(letter == 'h' ? 0 : 2);
    }
    if (optind == argc)
        usage(2);
    return options;
}

/* Returns the slowest rank's time on every rank, so that all take the same next step. */
static double time_batch(const struct pattern *pattern, struct trial *trial, long steps,
                         bool counted)
{
    if (pattern->before_batch)
        pattern->before_batch(trial);
    trial->waited_seconds = 0;
    MPI_Barrier(trial->comm);
    if (counted)
        counters_resume();
    double start = MPI_Wtime();
    pattern->run(trial, steps);
    double seconds = MPI_Wtime() - start;
    if (counted)
        counters_pause();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, trial->comm);
    return seconds;
}

static long within_batch_limit(const struct trial *trial, long steps)
{
    return trial->max_steps && steps > trial->max_steps ? trial->max_steps : steps;
}

/* Doubles the batch until it is long enough to judge by, and returns the steps for a timed one. */
static long warm_up(const struct pattern *pattern, struct trial *trial,
                    const struct options *options)
{
    double wanted = options->seconds / BATCHES;
    long steps = 1, done = 0;
    for (int long_batches = 0;;) {
        double seconds = time_batch(pattern, trial, steps, false);
        done += steps;
        /* One long batch may be a connection being made, or a rank that lost its core. */
        if (seconds < wanted / 2 && steps != trial->max_steps)
            steps = within_batch_limit(trial, 2 * steps);
        else if (++long_batches >= 2 && done >= options->warmup)
            return within_batch_limit(trial, 1 + (long)((double)steps * wanted / seconds));
    }
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static void print_value(const struct figure *figure, const struct trial *trial, double step_seconds)
{
    enum unit unit = figure->pattern->unit;
    double rate = (double)trial->messages / step_seconds;
    if (unit == MESSAGES_PER_S)
        printf("%s %.0f msg/s", figure->text, rate);
    else if (unit == MB_PER_S)
        printf("%s %.3f MB/s", figure->text, rate * trial->size / 1e6);
    else if (unit == MESSAGE_NS)
        printf("%s %.1f ns", figure->text, 1e9 / rate);
    else
        printf("%s %.4f us", figure->text, step_seconds * (unit == HALF_STEP_US ? 5e5 : 1e6));
}

/* A hypervisor may move the two ranks' cores at any moment, to a shared cache or away from it. */
struct distance {
    struct trial trial;
    const struct pattern *pattern; /* NULL if it is not wanted */
    double least_ns, most_ns;
};

static struct distance distance_open(MPI_Comm comm, bool wanted)
{
    struct distance distance = {.trial.comm = comm, .least_ns = INFINITY};
    MPI_Comm_rank(comm, &distance.trial.rank);
    if (wanted) {
        distance.pattern = parse_figure("bare-latency:0").pattern;
        distance.pattern->open(&distance.trial);
    }
    return distance;
}

static void distance_sample(struct distance *distance)
{
    enum { STEPS = 500 };
    if (!distance->pattern)
        return;
    double ns = time_batch(distance->pattern, &distance->trial, STEPS, false) * 1e9 / (2 * STEPS);
    distance->least_ns = ns < distance->least_ns ? ns : distance->least_ns;
    distance->most_ns = ns > distance->most_ns ? ns : distance->most_ns;
}

static void distance_print_and_close(struct distance *distance)
{
    if (!distance->pattern)
        return;
    if (distance->trial.rank == 0)
        printf(" least_distance_ns=%.0f most_distance_ns=%.0f", distance->least_ns,
               distance->most_ns);
    trial_close(&distance->trial);
}

/* The processor time of all threads but this one. */
static double helper_seconds(void)
{
    struct timespec all, own;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
    return (double)(all.tv_sec - own.tv_sec) + (double)(all.tv_nsec - own.tv_nsec) / 1e9;
}

static double greatest(double value, MPI_Comm comm)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, comm);
    return value;
}

static void measure(const struct figure *figure, MPI_Comm comm, const struct options *options)
{
    const struct pattern *pattern = figure->pattern;
    struct trial trial = {.comm = comm, .span = options->span, .threads = pattern->threads};
    trial.size = figure->size == EAGER_SIZE ? (int)largest_eager_message() : figure->size;
    MPI_Comm_rank(comm, &trial.rank);
    MPI_Comm_size(comm, &trial.ranks);
    trial.variant = pattern->variant;
    pattern->open(&trial);

    double seconds[BATCHES];
    struct distance distance = distance_open(comm, options->distance && !pattern->all_ranks);
    long steps = pattern->only_steps ? pattern->only_steps : warm_up(pattern, &trial, options);
    int batches = pattern->only_steps ? 1 : BATCHES;
    double start = MPI_Wtime(), helpers_at_start = helper_seconds();
    for (int i = 0; i < batches; i++) {
        distance_sample(&distance);
        seconds[i] = time_batch(pattern, &trial, steps, true);
        if (pattern->unit == WAITED_US)
            seconds[i] = greatest(trial.waited_seconds, comm);
    }
    double helper_share = (helper_seconds() - helpers_at_start) / (MPI_Wtime() - start);
    qsort(seconds, batches, sizeof *seconds, by_value);

    if (trial.rank == 0)
        print_value(figure, &trial, seconds[batches / 2] / (double)steps);
    distance_print_and_close(&distance);
    if (pattern->unit == WAITED_US) {
        helper_share = greatest(helper_share, comm);
        if (trial.rank == 0)
            printf(" helper_cpu_percent=%ld", (long)(100 * helper_share + 0.5));
    }
    if (trial.rank == 0 && options->counters)
        printf(" messages=%ld", batches * steps * trial.messages);
    if (options->counters)
        counters_print_and_clear(comm);
    if (trial.rank == 0)
        putchar('\n');
    fflush(stdout);
    if (pattern->close)
        pattern->close(&trial);
    trial_close(&trial);
}

/* Connects every other rank to ranks 0 and 1, and returns a communicator of those two. */
static MPI_Comm form_pair(int rank, int ranks)
{
    MPI_Comm pair = MPI_COMM_NULL;
    if (ranks == 2)
        return MPI_COMM_WORLD;
    for (int peer = rank < 2 ? 2 : 0; peer < (rank < 2 ? ranks : 2); peer++)
        greet(peer, SHORT_NAP_US);
    if (rank < 2) {
        MPI_Group world, two;
        MPI_Comm_group(MPI_COMM_WORLD, &world);
        MPI_Group_incl(world, 2, (int[]){0, 1}, &two);
        MPI_Comm_create_group(MPI_COMM_WORLD, two, 0, &pair);
        MPI_Group_free(&two);
        MPI_Group_free(&world);
    }
    return pair;
}

int main(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    int wanted = MPI_THREAD_SINGLE, provided, rank, ranks;
    bool needs_pair = false;
    for (int i = optind; i < argc; i++) {
        const struct pattern *pattern = parse_figure(argv[i]).pattern;
        needs_pair |= !pattern->all_ranks;
        if (pattern->threads)
            wanted = MPI_THREAD_MULTIPLE;
    }

    if (options.turn_seconds > 0)
        turns_open(options.turn_seconds);
    MPI_Init_thread(NULL, NULL, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (provided < wanted)
        fail("this MPI does not provide MPI_THREAD_MULTIPLE");
    if (ranks < 2)
        fail("needs at least two ranks: mpirun -np 2 ...");
    if (options.counters)
        counters_open();

    MPI_Comm pair = needs_pair ? form_pair(rank, ranks) : MPI_COMM_NULL;
    for (int i = optind; i < argc; i++) {
        struct figure figure = parse_figure(argv[i]);
        await_turn();
        if (figure.pattern->all_ranks) {
            measure(&figure, MPI_COMM_WORLD, &options);
        } else if (rank < 2) {
            measure(&figure, pair, &options);
            if (rank == 0)
                wake(2, ranks);
        } else {
            sleep_until_woken(0);
        }
    }
    await_turn();
    counters_close();
    MPI_Finalize();
    return 0;
}
