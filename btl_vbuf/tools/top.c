/* vbufctl top: the status that each rank on this node publishes. The kernel decides who may see it,
 * and since it is another process's data, nothing in it is trusted. */
#include "engine/status.h"
#include "tools/commands.h"
#include "tools/json.h"
#include "tools/text.h"
#include "util/counters.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_STATUS_BYTES = 64 << 20, READ_ATTEMPTS = 20, STOPPED_AFTER_S = 4 };

struct rank {
    int pid;
    ino_t inode;
    const char *user, *command;
    double status_age;
    struct vbuf_status *status;
    struct vbuf_peer_status *peers;
    struct vbuf_match_status *matching; /* NULL for a rank of a release without the PML */
};

static struct vbuf_match_status *matching_in(void *rest, size_t size)
{
    struct vbuf_match_status *matching = rest;
    if (size < sizeof *matching || matching->mark != VBUF_MATCH_STATUS_MARK)
        return NULL;
    matching->receives.count = vbuf_min(matching->receives.count, VBUF_UNMATCHED_SHOWN);
    matching->messages.count = vbuf_min(matching->messages.count, VBUF_UNMATCHED_SHOWN);
    return matching;
}

/* A rank that was stopped while writing never finishes, so the last attempt is taken as it is. */
static bool read_status(int fd, size_t size, struct rank *rank)
{
    struct vbuf_status *status = scratch(1, size), after;
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++, usleep(1000)) {
        if (pread(fd, status, size, 0) != (ssize_t)size || pread(fd, &after, sizeof after, 0) <= 0)
            return false;
        if (status->generation % 2 == 0 && status->generation == after.generation)
            break;
    }
    if (status->version != VBUF_STATUS_VERSION) {
        fprintf(stderr, "vbufctl: process %d runs another release of vbuf; use its vbufctl\n",
                rank->pid);
        return false;
    }
    status->peers = vbuf_min(status->peers, (size - sizeof *status) / sizeof *rank->peers);
    rank->status = status;
    rank->peers = (struct vbuf_peer_status *)(status + 1);
    rank->matching = matching_in(rank->peers + status->peers,
                                 size - sizeof *status - status->peers * sizeof *rank->peers);
    rank->status_age = clock_seconds() - (double)status->written_ms / 1e3;
    return true;
}

static const char *command_of(int pid)
{
    char *text = scratch(PATH_MAX, 1);
    int fd = open(format("/proc/%d/cmdline", pid), O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, PATH_MAX - 1);
    if (fd >= 0)
        close(fd);
    for (ssize_t i = 0; i < length - 1; i++)
        text[i] = text[i] ? text[i] : ' ';
    return text;
}

static bool read_rank(const char *descriptor_path, struct rank *rank)
{
    char target[64] = "";
    struct stat file;
    if (readlink(descriptor_path, target, sizeof target - 1) < 0 ||
        strcmp(target, "/memfd:" VBUF_STATUS_NAME " (deleted)") != 0)
        return false;
    int fd = open(descriptor_path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return false;
    rank->pid = (int)strtol(descriptor_path + strlen("/proc/"), NULL, 10);
    bool found = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
                 file.st_size >= (off_t)sizeof *rank->status &&
                 read_status(fd, vbuf_min(file.st_size, MAX_STATUS_BYTES), rank);
    close(fd);
    if (!found)
        return false;
    const struct passwd *account = getpwuid(file.st_uid);
    rank->user = account ? format("%s", account->pw_name) : format("%u", file.st_uid);
    rank->command = command_of(rank->pid);
    rank->inode = file.st_ino;
    return true;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_name_then_pid(const void *one, const void *other)
{
    const struct rank *a = one, *b = other;
    int order = compare_numbers(a->status->name, b->status->name);
    return order ? order : a->pid - b->pid;
}

static int longest_wait_first(const void *one, const void *other)
{
    const struct vbuf_peer_status *a = one, *b = other;
    int order = compare_numbers(b->oldest_send_ms, a->oldest_send_ms);
    return order ? order : compare_numbers(a->name, b->name);
}

static size_t find_ranks(struct rank **found)
{
    glob_t descriptors = {0};
    glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &descriptors);
    struct rank *ranks = *found = scratch(descriptors.gl_pathc, sizeof *ranks);
    size_t count = 0, kept = 0;
    for (size_t i = 0; i < descriptors.gl_pathc; i++)
        count += read_rank(descriptors.gl_pathv[i], &ranks[count]);
    globfree(&descriptors);
    qsort(ranks, count, sizeof *ranks, by_name_then_pid);
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && ranks[i].inode == ranks[kept - 1].inode)
            continue; /* a forked child has its parent's descriptor */
        qsort(ranks[i].peers, ranks[i].status->peers, sizeof *ranks->peers, longest_wait_first);
        ranks[kept++] = ranks[i];
    }
    return kept;
}

static bool is_stopped(const struct rank *rank)
{
    return rank->status_age > STOPPED_AFTER_S;
}

/* What a running rank has done since it wrote its status is unknown, and is not counted as idle. */
static double age(const struct rank *rank, uint64_t when_written_ms)
{
    return (double)when_written_ms / 1e3 + (is_stopped(rank) ? rank->status_age : 0);
}

static const char *state_of(const struct vbuf_peer_status *peer)
{
    static const char *const names[] = {"idle", "connecting", "up", "recovering", "gone"};
    return peer->state < VBUF_COUNT(names) ? names[peer->state] : "unknown";
}

#define TEXT_OF(field) format("%.*s", (int)sizeof(field), field)

static json_t *peer_json(const struct rank *rank, const struct vbuf_peer_status *peer)
{
    double oldest_send = peer->queued_sends ? age(rank, peer->oldest_send_ms) : NAN;
    return OBJECT_JSON(
        {"job", count_json(peer->name >> 32)}, {"rank", count_json((uint32_t)peer->name)},
        {"host", text_json(TEXT_OF(peer->host))},
        {"link", text_json(vbuf_medium_name(peer->medium))},
        {"device", text_json(TEXT_OF(peer->device))}, {"state", text_json(state_of(peer))},
        {"ring", json_boolean(peer->ring)}, {"credits", count_json(peer->credits)},
        {"queued_sends", count_json(peer->queued_sends)},
        {"transfers", count_json(peer->transfers)}, {"oldest_send_s", figure_json(oldest_send)},
        {"last_progress_s", figure_json(age(rank, peer->last_progress_ms))});
}

static json_t *number_or_any_json(int32_t number)
{
    return number == -1 ? text_json("any") : json_integer(number);
}

static json_t *unmatched_json(const struct vbuf_unmatched *unmatched)
{
    json_t *oldest = json_array();
    for (uint32_t i = 0; i < unmatched->count; i++) {
        const struct vbuf_unmatched_entry *entry = &unmatched->oldest[i];
        append_json(oldest, OBJECT_JSON({"communicator", count_json(entry->context)},
                                        {"peer", number_or_any_json(entry->source)},
                                        {"tag", number_or_any_json(entry->tag)}));
    }
    return OBJECT_JSON({"oldest", oldest}, {"more", json_boolean(unmatched->has_more)});
}

static json_t *rank_json(const struct rank *rank)
{
    const struct vbuf_status *status = rank->status;
    json_t *peers = json_array();
    for (uint32_t i = 0; i < status->peers; i++)
        append_json(peers, peer_json(rank, &rank->peers[i]));
    return OBJECT_JSON({"job", count_json(status->name >> 32)},
                       {"rank", count_json((uint32_t)status->name)}, {"pid", count_json(rank->pid)},
                       {"user", text_json(rank->user)}, {"command", text_json(rank->command)},
                       {"stopped", json_boolean(is_stopped(rank))},
                       {"last_poll_s", figure_json(age(rank, status->last_poll_ms))},
                       {"pinned_bytes", count_json(status->pinned_bytes)},
                       {"shared_bytes", count_json(status->shared_bytes)}, {"peers", peers},
                       {"unmatched_receives",
                        rank->matching ? unmatched_json(&rank->matching->receives) : json_null()},
                       {"unmatched_messages",
                        rank->matching ? unmatched_json(&rank->matching->messages) : json_null()});
}

/* One rank at a time: a node of a large job has a million peers. */
static void write_json(const struct rank *ranks, size_t count)
{
    printf("{\"format\":%d,\"ranks\":[", JSON_FORMAT);
    for (size_t i = 0; i < count; i++)
        print_json(i > 0 ? "," : "", rank_json(&ranks[i]), 0);
    puts("]}");
}

static void print_peer(const struct rank *rank, const struct vbuf_peer_status *peer)
{
    bool is_stuck = peer->state == VBUF_PEER_RECOVERING ||
                    (peer->queued_sends && age(rank, peer->oldest_send_ms) > STOPPED_AFTER_S);
    const char *link = peer->medium == VBUF_SHM ? "shm" : printable(TEXT_OF(peer->device));
    const char *line = format(
        "%6" PRIu32 " %-12s %-9s %-10s %9s %6" PRIu64 " %7s %5" PRIu32 " %8s", (uint32_t)peer->name,
        printable(TEXT_OF(peer->host)), *link ? link : "verbs", state_of(peer),
        peer->ring ? format_bytes(peer->credits) : format("%" PRIu64, peer->credits),
        peer->queued_sends,
        peer->queued_sends ? format_seconds(age(rank, peer->oldest_send_ms)) : "-", peer->transfers,
        format_seconds(age(rank, peer->last_progress_ms)));
    puts(paint(is_stuck ? YELLOW : PLAIN, line));
}

static const char *number_or_any(int32_t number)
{
    return number == -1 ? "any" : format("%" PRId32, number);
}

static void print_unmatched(const char *kind, const struct vbuf_unmatched *unmatched, size_t shown)
{
    for (size_t i = 0; i < shown; i++) {
        const struct vbuf_unmatched_entry *entry = &unmatched->oldest[i];
        bool hides_more = i + 1 == shown && (shown < unmatched->count || unmatched->has_more);
        printf("  unmatched %s: communicator %" PRIu32 ", peer %s, tag %s%s%s\n", kind,
               entry->context, number_or_any(entry->source), number_or_any(entry->tag),
               entry->tag < -1 ? " (collective)" : "", hides_more ? ", and more" : "");
    }
}

/* Each kind of unmatched entry gets a third of the lines at most, and the peers get the rest. */
static void print_rank(const struct rank *rank, size_t lines)
{
    static const struct vbuf_match_status none;
    const struct vbuf_status *status = rank->status;
    const struct vbuf_match_status *matching = rank->matching ? rank->matching : &none;
    size_t receives = vbuf_min(matching->receives.count, lines / 3);
    size_t messages = vbuf_min(matching->messages.count, lines / 3);
    size_t shown = vbuf_min(status->peers, lines - receives - messages);
    printf("%s of job %" PRIu64 ", pid %d, %s: %.30s\n",
           paint(BOLD, format("rank %" PRIu32, (uint32_t)status->name)), status->name >> 32,
           rank->pid, rank->user, printable(rank->command));
    printf("  %slast in MPI %s ago, %s pinned, %s shared%s\n",
           is_stopped(rank) ? paint(RED, "stopped, ") : "",
           format_seconds(age(rank, status->last_poll_ms)), format_bytes(status->pinned_bytes),
           format_bytes(status->shared_bytes),
           shown < status->peers ? format(", %zu of %" PRIu32 " peers shown", shown, status->peers)
                                 : "");
    for (size_t i = 0; i < shown; i++)
        print_peer(rank, &rank->peers[i]);
    print_unmatched("receive", &matching->receives, receives);
    print_unmatched("message", &matching->messages, messages);
}

/* On a screen, the ranks share the lines; those peers come first that have waited longest. */
static void print_ranks(const struct rank *ranks, size_t count, size_t screen_lines)
{
    if (count == 0) {
        printf("No rank%s uses vbuf on this node.\n", geteuid() == 0 ? "" : " of yours");
        return;
    }
    size_t room = vbuf_max(screen_lines, 6) - 3, shown = vbuf_min(count, room / 3);
    puts(paint(BOLD, "  PEER HOST         LINK      STATE        CREDITS QUEUED  OLDEST  RDMA "
                     "PROGRESS"));
    for (size_t i = 0; i < shown; i++)
        print_rank(&ranks[i], room / shown - 2);
    if (shown < count)
        printf("... and %zu more ranks; --once shows all\n", count - shown);
}

int top_command(const struct options *options)
{
    struct winsize screen;
    struct rank *ranks;
    while (!options->once && !options->json && ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0) {
        size_t count = find_ranks(&ranks);
        fputs("\033[H\033[J", stdout);
        print_ranks(ranks, count, screen.ws_row ? screen.ws_row : 24);
        scratch_release();
        sleep(1);
    }
    size_t count = find_ranks(&ranks);
    if (options->json)
        write_json(ranks, count);
    else
        print_ranks(ranks, count, SIZE_MAX);
    return EXIT_SUCCESS;
}
