#include "util/config.h"
#include "util/network.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define FIELD(name, kind) #name, offsetof(struct vbuf_config, name), VBUF_PARAMETER_##kind
#define SEPARATORS ", \t\r\n"

const struct vbuf_parameter vbuf_parameters[] = {
    {FIELD(links, SET), "shm,verbs", 0, 0, "shm,verbs",
     "Links that vbuf may use: shm, verbs or both. Node mates use shm if it is allowed"},
    {FIELD(if_include, FILTER), "", 0, 0, NULL,
     "Use only these RDMA ports: a list of devices, device:port, interfaces or CIDR networks"},
    {FIELD(if_exclude, FILTER), "", 0, 0, NULL,
     "Do not use these RDMA ports; written like if_include"},
    {FIELD(eager_limit, SIZE), "32896", 256, VBUF_MAX_MESSAGE, NULL,
     "Largest message, with Open MPI's header, that is sent without a rendezvous"},
    {FIELD(max_send_size, SIZE), "32896", 256, VBUF_MAX_MESSAGE, NULL,
     "Largest fragment of a copied message; raised to eager_limit if it is below that"},
    {FIELD(max_pinned, SIZE), "0", 0, SIZE_MAX, NULL,
     "Budget of one rank for pinned memory. 0 means 7/8 of the memlock limit, or its share of "
     "half the node's memory if that is less"},
    {FIELD(max_shared, SIZE), "8M", 64 * VBUF_KIB, 1024 * VBUF_MIB, NULL,
     "Budget of one rank for shared memory"},
    {FIELD(max_unexpected, SIZE), "64M", 0, SIZE_MAX, NULL,
     "Memory of one rank for messages of the PML that arrive ahead of their receive. Beyond it, "
     "senders wait for their receives"},
    {FIELD(stream_limit, SIZE), "192k", 0, VBUF_MAX_MESSAGE, NULL,
     "Largest message that the PML sends unasked through a node mate's ring when it sends one at a "
     "time. In a stream of messages, eager_limit applies. With 0, no larger message takes the "
     "ring"},
    {FIELD(help_from, SIZE), "768k", 0, SIZE_MAX, NULL,
     "Smallest message of the PML for which a node mate that computes is interrupted to copy half. "
     "With 0, the rank that waits copies alone"},
    {FIELD(ring_size, SIZE), "256k", 4 * VBUF_KIB, VBUF_MAX_RING, NULL,
     "Size of the ring that a busy peer is granted; halved within a node that has more ranks than "
     "cores, and raised to a power of two that holds two of the largest fragments"},
    {FIELD(max_rings, NUMBER), "32", 0, 1024, NULL,
     "Most peers that are granted a ring. Each ring is polled by every progress call"},
    {FIELD(max_connections, NUMBER), "0", 0, 1000000, NULL,
     "Most peers that a rank is connected to over RDMA at once, and at least 4; idle connections "
     "close to make room. 0 follows the adapter's queue pairs and the pinned budget"},
    {FIELD(cache, CHOICE), "auto", 0, 0, "auto,hooks,off",
     "Registration cache. auto: for memory that userfaultfd can watch. hooks: trust Open MPI's "
     "memory hooks, which miss raw system calls. off: register for each transfer"},
    {FIELD(single_copy, SWITCH), "1", 0, 0, NULL,
     "Whether large messages between node mates use cross-memory attach (0 or 1)"},
    {FIELD(relaxed_ordering, SWITCH), "1", 0, 0, NULL,
     "Whether the program's buffers are registered with PCIe relaxed ordering (0 or 1)"},
    {FIELD(adapter_atomics, SWITCH), "0", 0, 0, NULL,
     "Whether adapters that are coherent with the processors do one-sided atomics. A connection "
     "that breaks during one then ends the job (0 or 1)"},
    {FIELD(recovery_timeout, NUMBER), "60", 1, 86400, NULL,
     "Seconds without a working rail to a peer after which the job ends"},
    {FIELD(probe_timeout, NUMBER), "5", 1, 3600, NULL,
     "Seconds of silence after which a connection counts as broken, and between probes"},
    {FIELD(service_level, NUMBER), "0", 0, 15, NULL,
     "InfiniBand service level. 0 leaves it to the subnet manager"},
    {FIELD(traffic_class, NUMBER), "0", 0, 255, NULL,
     "IP type-of-service byte (DSCP times 4) on RoCE and iWARP. 0 leaves the system's"},
    {FIELD(ack_timeout, NUMBER), "16", 1, 31, NULL,
     "The adapter resends after 4.096 us times 2 to this power"},
    {FIELD(retry_count, NUMBER), "6", 0, 6, NULL,
     "How often the adapter resends before it reports a broken connection"},
    {FIELD(fallback, CHOICE), "allow", 0, 0, "allow,error",
     "What happens to a peer that vbuf cannot reach. allow: another BTL may serve it. error: "
     "the job ends"},
    {FIELD(stats, SWITCH), "0", 0, 0, NULL,
     "Whether each rank prints at the end what carried its traffic (0 or 1)"},
    {FIELD(verbose, NUMBER), "0", 0, 100, NULL,
     "What is logged to stderr. From 1: ports and budgets. From 20: also each peer's state. From "
     "40: also queue pairs and rings. btl_base_verbose counts if it is higher"},
    {0},
};

/* The place of a word in a list, or -1. */
static int word_index(const char *list, const char *word, size_t length)
{
    for (int index = 0; *(list += strspn(list, SEPARATORS)); index++) {
        size_t here = strcspn(list, SEPARATORS);
        if (here == length && !strncasecmp(list, word, length))
            return index;
        list += here;
    }
    return -1;
}

bool vbuf_words_contain(const char *list, const char *word)
{
    return word_index(list, word, strlen(word)) >= 0;
}

static bool read_number(const struct vbuf_parameter *parameter, const char *text, size_t *value)
{
    static const char units[] = "kmgt";
    char *rest;
    if (!isdigit((unsigned char)*text))
        return false;
    errno = 0;
    size_t number = strtoull(text, &rest, strncasecmp(text, "0x", 2) ? 10 : 16);
    rest += strspn(rest, " \t");
    if (parameter->kind == VBUF_PARAMETER_SIZE && *rest) {
        const char *unit = strchr(units, tolower((unsigned char)*rest));
        if (unit && __builtin_mul_overflow(number, VBUF_KIB << 10 * (unit - units), &number))
            return false;
        rest += unit ? 1 : 0;
        if (vbuf_words_contain(unit ? "b,i,ib" : "b", rest))
            rest += strlen(rest);
    }
    *value = number;
    return !errno && !*rest && number >= parameter->least && number <= parameter->most;
}

static bool read_set(const char *words, const char *text, size_t *value)
{
    *value = 0;
    while (*(text += strspn(text, SEPARATORS))) {
        size_t length = strcspn(text, SEPARATORS);
        int index = word_index(words, text, length);
        if (index < 0)
            return false;
        *value |= (size_t)1 << index;
        text += length;
    }
    return *value != 0;
}

/* Names cannot be judged here, since a device may exist on some nodes only. Networks can. */
static bool filter_is_valid(const char *text)
{
    struct vbuf_network network;
    while (*(text += strspn(text, SEPARATORS))) {
        size_t length = strcspn(text, SEPARATORS);
        if (memchr(text, '/', length) && !vbuf_network_parse(&network, text, length))
            return false;
        text += length;
    }
    return true;
}

static bool read_value(const struct vbuf_parameter *parameter, const char *text, size_t *value)
{
    int index;
    switch (parameter->kind) {
    case VBUF_PARAMETER_SWITCH:
        index = word_index("0,1,false,true,no,yes,off,on", text, strlen(text));
        *value = (size_t)index % 2;
        return index >= 0;
    case VBUF_PARAMETER_CHOICE:
        index = word_index(parameter->words, text, strlen(text));
        *value = (size_t)index;
        return index >= 0;
    case VBUF_PARAMETER_SET:
        return read_set(parameter->words, text, value);
    case VBUF_PARAMETER_FILTER:
        return filter_is_valid(text);
    default:
        return read_number(parameter, text, value);
    }
}

static void describe_allowed(const struct vbuf_parameter *parameter, char *text, size_t size)
{
    switch (parameter->kind) {
    case VBUF_PARAMETER_NUMBER:
        snprintf(text, size, "a whole number from %zu to %zu", parameter->least, parameter->most);
        break;
    case VBUF_PARAMETER_SIZE:
        if (parameter->most == SIZE_MAX)
            snprintf(text, size, "a whole size such as 65536, 64k, 8M or 1GiB");
        else
            snprintf(text, size, "a whole size from %zu to %zu bytes; k, M and G multiply by 1024",
                     parameter->least, parameter->most);
        break;
    case VBUF_PARAMETER_SWITCH:
        snprintf(text, size, "0 or 1");
        break;
    case VBUF_PARAMETER_CHOICE:
    case VBUF_PARAMETER_SET:
        snprintf(text, size, "one %sof %s", parameter->kind == VBUF_PARAMETER_SET ? "or more " : "",
                 parameter->words);
        break;
    case VBUF_PARAMETER_FILTER:
        snprintf(text, size, "up to %d characters of a list like mlx5_0,mlx5_1:2,ib0,10.1.0.0/16",
                 VBUF_FILTER_SIZE - 1);
    }
}

bool vbuf_config_set(struct vbuf_config *config, const char *name, const char *text,
                     char error[VBUF_TEXT_SIZE])
{
    const struct vbuf_parameter *parameter = vbuf_parameters;
    while (parameter->name && strcmp(parameter->name, name) != 0)
        parameter++;
    if (!parameter->name) {
        snprintf(error, VBUF_TEXT_SIZE, "there is no parameter btl_vbuf_%.64s.", name);
        return false;
    }

    static const char padding[] = " \t\r\n\"'";
    char clean[VBUF_FILTER_SIZE];
    size_t value = 0;
    text += strspn(text, padding);
    size_t length = strlen(text);
    while (length && strchr(padding, text[length - 1]))
        length--;
    snprintf(clean, sizeof clean, "%.*s", (int)vbuf_min(length, sizeof clean), text);

    if (length >= sizeof clean || !read_value(parameter, clean, &value)) {
        char allowed[128];
        describe_allowed(parameter, allowed, sizeof allowed);
        snprintf(error, VBUF_TEXT_SIZE, "btl_vbuf_%s is \"%s\". Allowed: %s.", name, clean,
                 allowed);
        return false;
    }
    if (parameter->kind == VBUF_PARAMETER_FILTER)
        memcpy((char *)config + parameter->offset, clean, length + 1);
    else
        memcpy((char *)config + parameter->offset, &value, sizeof value);
    return true;
}

void vbuf_config_init(struct vbuf_config *config)
{
    char error[VBUF_TEXT_SIZE];
    *config =
        (struct vbuf_config){.host = "", .job_size = 2, .local_size = 1, .service_thread = true};
    for (const struct vbuf_parameter *parameter = vbuf_parameters; parameter->name; parameter++)
        vbuf_config_set(config, parameter->name, parameter->preset, error);
}

bool vbuf_config_finish(struct vbuf_config *config, char error[VBUF_TEXT_SIZE])
{
    config->max_send_size = vbuf_max(config->max_send_size, config->eager_limit);
    if (*config->if_include && *config->if_exclude) {
        snprintf(error, VBUF_TEXT_SIZE,
                 "btl_vbuf_if_include is \"%s\" and btl_vbuf_if_exclude is \"%s\". Allowed: only "
                 "one of the two.",
                 config->if_include, config->if_exclude);
        return false;
    }
    return true;
}
