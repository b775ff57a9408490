/* Real threads on real time. Their checks share nothing, so that they hide no race of the engine.
 */
#include "scenarios.h"

#include "engine/fast_path.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { RANKS = 2, MOST_THREADS = 8, ROUNDS = 150, BLOCK = 20 * KIB, PATIENCE_MS = 120 * SECONDS };

enum { LARGEST_TAGGED = 160 * KIB };

struct tagged {
    struct vbuf_request request;
    size_t converted;
    _Atomic bool is_over;
    char bytes[LARGEST_TAGGED];
};

struct worker {
    struct process *process, *other;
    uint8_t index;
    pthread_t thread;
    struct vbuf_transfer transfer;
    _Atomic bool transferred;
    char block[BLOCK];
    struct tagged send, receive;
};

struct process {
    struct rank *rank;
    struct vbuf_remote_key *remote_key;
    struct {
        uint64_t tally;
        char block[BLOCK];
    } window;
    _Atomic uint32_t received[MOST_THREADS];
    struct worker workers[MOST_THREADS];
};

static pthread_barrier_t start_line;
static _Atomic int workers_running;

static size_t size_of_round(uint32_t round)
{
    return round % 7 ? 1 + round : 1 + 37 * round;
}

static void on_receive(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    (void)peer;
    struct process *process = user;
    uint32_t round = atomic_fetch_add_explicit(&process->received[tag], 1, memory_order_relaxed);
    const uint8_t *message = bytes;
    SIM_REQUIRE(size == size_of_round(round) && message[0] == (uint8_t)(round + tag) &&
                    !memcmp(message, message + 1, size - 1),
                "message %u of thread %d is wrong", round, tag);
    if (round % 8 == 0)
        usleep(100); /* so that other threads enter the engine during a callback */
}

static void on_sent(void *user, struct vbuf_buffer *buffer)
{
    vbuf_buffer_release(((struct process *)user)->rank->context, buffer);
}

static void on_failed(void *user, struct vbuf_peer *peer, const char *message)
{
    (void)user, (void)peer;
    sim_fail("%s", message);
}

static void on_transferred(struct vbuf_transfer *transfer)
{
    VBUF_OWNER(transfer, struct worker, transfer)->transferred = true;
}

static void make_progress(struct process *process)
{
    static _Thread_local unsigned calls;
    struct vbuf_context *context = process->rank->context;
    if ((++calls % 2 ? vbuf_progress(context) : vbuf_tagged_progress(context)) == 0)
        sched_yield();
}

static void transfer(struct worker *worker, struct vbuf_peer *peer, enum vbuf_opcode opcode,
                     const void *remote, size_t size)
{
    worker->transferred = false;
    worker->transfer = (struct vbuf_transfer){.opcode = opcode,
                                              .local = worker->block,
                                              .remote = (uintptr_t)remote,
                                              .remote_key = *worker->other->remote_key,
                                              .size = size,
                                              .operand = 1,
                                              .done = on_transferred};
    vbuf_transfer_start(peer, &worker->transfer);
    while (!worker->transferred)
        make_progress(worker->process);
}

static size_t convert(struct vbuf_request *request, void *bytes, size_t size, bool packs)
{
    struct tagged *tagged = VBUF_OWNER(request, struct tagged, request);
    char *own = tagged->bytes + tagged->converted;
    memcpy(packs ? bytes : own, packs ? own : bytes, size);
    tagged->converted += size;
    return size;
}

static size_t pack(struct vbuf_request *request, void *bytes, size_t size)
{
    return convert(request, bytes, size, true);
}

static size_t unpack(struct vbuf_request *request, void *bytes, size_t size)
{
    return convert(request, bytes, size, false);
}

static void on_done(struct vbuf_request *request)
{
    VBUF_OWNER(request, struct tagged, request)->is_over = true;
}

static void prepare(struct tagged *tagged, struct vbuf_envelope envelope, size_t size,
                    bool is_called_back)
{
    tagged->converted = 0;
    tagged->is_over = false;
    tagged->request = (struct vbuf_request){.buffer = tagged->bytes,
                                            .size = size,
                                            .done = is_called_back ? on_done : NULL,
                                            .match.envelope = envelope};
}

static void await(struct process *process, const struct tagged *tagged)
{
    while (tagged->request.done ? !tagged->is_over : !vbuf_request_is_finished(&tagged->request))
        make_progress(process);
}

/* With the worker of the same index, which is the tag. */
static void exchange_tagged(struct worker *worker, struct vbuf_peer *peer, uint32_t turn)
{
    static const size_t sizes[] = {8, 3000, 30 * KIB, 40 * KIB, LARGEST_TAGGED};
    struct process *process = worker->process;
    struct tagged *send = &worker->send, *receive = &worker->receive;
    const size_t size = sizes[turn % VBUF_COUNT(sizes)];
    const uint64_t choices = vbuf_mix(vbuf_mix(turn, worker->index), process->rank->index);
    const struct vbuf_envelope envelope = {process->rank->index, worker->index, 0};
    const int source = choices & 1 ? VBUF_ANY : worker->other->rank->index;

    prepare(receive, (struct vbuf_envelope){source, worker->index, 0}, size, choices & 2);
    receive->request.convert = choices & 12 ? NULL : unpack;
    bool is_received = vbuf_tagged_receive(process->rank->context, &receive->request);

    prepare(send, envelope, size, choices & 16);
    send->request.convert = choices & 96 ? NULL : pack;
    send->request.synchronous = !(choices & 384);
    memset(send->bytes, (uint8_t)(turn + worker->index), size);
    bool is_sent = (choices & 512 && vbuf_tagged_try_send(peer, envelope, send->bytes, size)) ||
                   vbuf_tagged_send(peer, &send->request);
    if (choices & 1024)
        usleep(3000); /* the service thread matches */
    if (!is_sent)
        await(process, send);
    if (!is_received)
        await(process, receive);
    SIM_REQUIRE(receive->request.length == size &&
                    (uint8_t)receive->bytes[0] == (uint8_t)(turn + worker->index) &&
                    !memcmp(receive->bytes, receive->bytes + 1, size - 1),
                "tagged message %u of thread %d is wrong", turn, worker->index);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct process *process = worker->process, *other = worker->other;
    char why[VBUF_TEXT_SIZE];
    pthread_barrier_wait(&start_line);
    struct vbuf_peer *peer = vbuf_peer_add(rank_enter(process->rank), &other->rank->address, why);
    SIM_REQUIRE(peer, "%s", why);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        struct vbuf_buffer *buffer =
            vbuf_buffer_take(peer, size_of_round(round), VBUF_REFUSE_NEVER);
        memset(buffer->data, (uint8_t)(round + worker->index), buffer->size);
        if (vbuf_send(peer, worker->index % 2, worker->index, buffer))
            on_sent(process, buffer);
        if (round % 10 == 0)
            transfer(worker, peer, VBUF_FETCH_ADD, &other->window.tally, sizeof(uint64_t));
        if (round % 10 == 5) {
            transfer(worker, peer, VBUF_GET, other->window.block, BLOCK);
            SIM_REQUIRE(!memcmp(worker->block, other->window.block, BLOCK), "a get went wrong");
        }
        if (round % 6 == 2)
            exchange_tagged(worker, peer, round / 6);
        if (round % 50 == 49)
            usleep(20000); /* the service thread takes over */
    }
    while (atomic_load_explicit(&process->received[worker->index], memory_order_relaxed) < ROUNDS)
        make_progress(process);
    workers_running--;
    while (workers_running > 0) /* the other rank may still need our queued sends */
        make_progress(process);
    return NULL;
}

static uint64_t real_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void drive_fabric(void)
{
    const uint64_t start = real_ms();
    for (uint64_t steps = 0, last = start; workers_running > 0;) {
        if (!sim_step())
            sched_yield();
        else if (++steps % 1500 == 0)
            sim_break_queue_pair(job.ranks[steps / 1500 % RANKS].node);
        uint64_t now = real_ms();
        SIM_REQUIRE(now - start < PATIENCE_MS, "deadlock among threads");
        if (now > last)
            sim_advance(now - last);
        last = now;
    }
}

static void open_process(struct process *process, struct rank *rank, enum vbuf_medium medium,
                         int profile, bool threads)
{
    struct sim_port_spec port = plain_port(profile, 1, 100);
    *process = (struct process){.rank = rank};
    rank_place(rank, &port, 1);
    rank->callbacks = (struct vbuf_callbacks){
        .receive = on_receive, .sent = on_sent, .failed = on_failed, .user = process};
    rank->config.links = 1 << medium;
    rank->config.threads = threads;
    rank->config.service_thread = true;
    rank_open(rank);
    memset(process->window.block, 1 + rank->index, BLOCK);
    process->remote_key = vbuf_register(rank->context, NULL, &process->window,
                                        sizeof process->window, VBUF_ACCESS_ALL);
}

/* With an odd seed each rank has one thread, and only the service thread competes with it. */
static void run_threads(enum vbuf_medium medium, uint64_t seed)
{
    static struct process processes[RANKS];
    const int threads = seed % 2 ? 1 : MOST_THREADS;
    sim.threaded = true;
    job_create(RANKS);
    EACH_RANK (rank)
        open_process(&processes[rank->index], rank, medium, seed / 2 % SIM_PROFILES, threads > 1);
    workers_running = RANKS * threads;
    pthread_barrier_init(&start_line, NULL, RANKS * threads);
    for (int i = 0; i < RANKS * threads; i++) {
        struct worker *worker = &processes[i % RANKS].workers[i / RANKS];
        worker->process = &processes[i % RANKS];
        worker->other = &processes[(i + 1) % RANKS];
        worker->index = i / RANKS;
        pthread_create(&worker->thread, NULL, work, worker);
    }
    drive_fabric();
    for (int i = 0; i < RANKS * threads; i++)
        pthread_join(processes[i % RANKS].workers[i / RANKS].thread, NULL);
    pthread_barrier_destroy(&start_line);
    for (struct process *process = processes; process < processes + RANKS; process++) {
        vbuf_deregister(rank_enter(process->rank), process->remote_key);
        SIM_REQUIRE(process->rank->counters.traffic[medium][VBUF_ROUTE_RING].messages > 0,
                    "no message took the link's ring");
        SIM_REQUIRE(process->window.tally == (uint64_t)threads * ROUNDS / 10, "atomics were lost");
    }
    job_destroy();
    sim.threaded = false;
}

void scenario_threads(uint64_t seed)
{
    run_threads(VBUF_VERBS, seed);
}

void scenario_threads_on_shm(uint64_t seed)
{
    run_threads(VBUF_SHM, seed);
}
