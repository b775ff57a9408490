/* Engines on the real shared-memory link, under a page size of the test's choice. */
#include "shim.h"

#include "engine/vbuf.h"
#include "util/clock.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic size_t pretended_page;

/* The linker puts this in the place of sysconf. */
long __real_sysconf(int name);
long __wrap_sysconf(int name);
long __wrap_sysconf(int name)
{
    long value = __real_sysconf(name);
    return name == _SC_PAGESIZE ? (long)vbuf_max(value, pretended_page) : value;
}

void shim_pretend_page_size(size_t page)
{
    pretended_page = page;
}

struct mate {
    struct vbuf_context *context;
    struct vbuf_counters counters;
    struct vbuf_address address;
    uint64_t received;
};

static void add_up(void *user, struct vbuf_peer *peer, uint8_t tag, void *bytes, size_t size)
{
    (void)peer, (void)tag, (void)size;
    ((struct mate *)user)->received += *(const uint64_t *)bytes;
}

static void release(void *user, struct vbuf_buffer *buffer)
{
    vbuf_buffer_release(((struct mate *)user)->context, buffer);
}

static void mate_open(struct mate *mate, unsigned name, unsigned node_size)
{
    const struct vbuf_callbacks callbacks = {.receive = add_up, .sent = release, .user = mate};
    struct vbuf_config config;
    char why[VBUF_TEXT_SIZE];
    vbuf_config_init(&config);
    config.links = 1 << VBUF_SHM;
    config.name = name;
    config.job_size = config.local_size = node_size;
    if (!vbuf_config_finish(&config, why) ||
        !(mate->context = vbuf_open(&config, &callbacks, &mate->counters, &mate->address)))
        abort();
}

static void mate_send(struct mate *from, const struct mate *to, uint64_t value)
{
    char why[VBUF_TEXT_SIZE];
    struct vbuf_peer *peer = vbuf_peer_add(from->context, &to->address, why);
    struct vbuf_buffer *buffer = vbuf_buffer_take(peer, sizeof value, VBUF_REFUSE_NEVER);
    memcpy(buffer->data, &value, sizeof value);
    if (vbuf_send(peer, VBUF_PORT_MESSAGE, 0, buffer))
        release(from, buffer);
}

struct shim_gathering shim_gather_on_node(unsigned node_size, unsigned senders, uint64_t sum)
{
    enum { PATIENCE_MS = 60000 };
    struct mate *mates = calloc(senders + 1, sizeof *mates);
    for (unsigned i = 0; i <= senders; i++)
        mate_open(&mates[i], i, node_size);
    struct shim_gathering result = {.shared_at_start = mates->counters.shared_bytes};
    for (unsigned i = 1; i <= senders; i++)
        mate_send(&mates[i], mates, (uint64_t)i * i);
    for (uint64_t end = vbuf_clock_ms() + PATIENCE_MS;
         mates->received != sum && vbuf_clock_ms() < end; sched_yield())
        for (unsigned i = 0; i <= senders; i++)
            vbuf_progress(mates[i].context);
    for (unsigned i = 0; i <= senders; i++)
        vbuf_leave(mates[i].context);
    for (unsigned i = 0; i <= senders; i++)
        vbuf_close(mates[i].context);
    result.received = mates->received;
    result.shared_peak = mates->counters.shared_peak_bytes;
    result.shared_at_end = mates->counters.shared_bytes;
    free(mates);
    return result;
}
