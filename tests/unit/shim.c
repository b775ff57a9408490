/* Calls that go straight through to the product. */
#include "shim.h"

#include "engine/directory.h"
#include "transport/verbs/ports.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct vbuf_handles *shim_handles_create(void)
{
    return calloc(1, sizeof(struct vbuf_handles));
}

void shim_handles_destroy(struct vbuf_handles *table)
{
    vbuf_handles_destroy(table, NULL);
    free(table);
}

uint32_t shim_handles_add(struct vbuf_handles *table, void *object)
{
    return vbuf_handles_add(table, object);
}

void shim_handles_remove(struct vbuf_handles *table, uint32_t handle)
{
    vbuf_handles_remove(table, handle);
}

void *shim_handles_find(const struct vbuf_handles *table, uint32_t handle)
{
    return vbuf_handles_find(table, handle);
}

struct shim_setting shim_set(const char *name, const char *text)
{
    struct vbuf_config config;
    struct shim_setting setting = {0};
    vbuf_config_init(&config);
    setting.accepted = vbuf_config_set(&config, name, text, setting.message);
    for (const struct vbuf_parameter *parameter = vbuf_parameters; parameter->name; parameter++) {
        const char *field = (char *)&config + parameter->offset;
        if (strcmp(parameter->name, name) != 0)
            continue;
        memcpy(&setting.number, field, sizeof setting.number);
        if (setting.accepted && parameter->kind == VBUF_PARAMETER_FILTER)
            memcpy(setting.message, field, VBUF_FILTER_SIZE);
    }
    return setting;
}

const char *shim_parameter(size_t index, const char **preset)
{
    *preset = vbuf_parameters[index].preset;
    return vbuf_parameters[index].name;
}

bool shim_network_contains(const char *network, const char *host)
{
    struct vbuf_network outer, inner;
    return vbuf_network_parse(&outer, network, strlen(network)) &&
           vbuf_network_parse(&inner, host, strlen(host)) && vbuf_network_contains(&outer, &inner);
}

struct vbuf_range *shim_ranges_insert(struct vbuf_range **root, uintptr_t start, uintptr_t end)
{
    struct vbuf_range *range = malloc(sizeof *range);
    *range = (struct vbuf_range){.start = start, .end = end};
    vbuf_ranges_insert(root, range);
    return range;
}

void shim_ranges_remove(struct vbuf_range **root, struct vbuf_range *range)
{
    vbuf_ranges_remove(root, range);
    free(range);
}

uintptr_t shim_ranges_furthest_end(struct vbuf_range *root, uintptr_t address)
{
    const struct vbuf_range *range = vbuf_ranges_furthest(root, address);
    return range ? range->end : 0;
}

uintptr_t shim_ranges_next_start(struct vbuf_range *root, uintptr_t address)
{
    const struct vbuf_range *range = vbuf_ranges_next(root, address);
    return range ? range->start : 0;
}

struct vbuf_monitor *shim_watch_open(const char **cure)
{
    struct vbuf_watch_advice advice = {"", ""};
    struct vbuf_monitor *watch = vbuf_monitor_open(&advice);
    *cure = advice.cure;
    return watch;
}

void shim_watch_close(struct vbuf_monitor *watch)
{
    vbuf_monitor_close(watch);
}

bool shim_watch_add(struct vbuf_monitor *watch, const char *base, size_t size)
{
    bool added = vbuf_monitor_add(watch, (uintptr_t)base, (uintptr_t)base + size);
    shim_watch_saw_release(watch, base, size);
    return added;
}

bool shim_watch_covers(struct vbuf_monitor *watch, const char *base, size_t size)
{
    return vbuf_monitor_covers(watch, (uintptr_t)base, (uintptr_t)base + size);
}

static void empty_if_touched(void *user, uintptr_t start, uintptr_t end)
{
    struct vbuf_range *range = user;
    if (start < range->end && range->start < end)
        range->end = 0;
}

bool shim_watch_saw_release(struct vbuf_monitor *watch, const char *base, size_t size)
{
    struct vbuf_range range = {.start = (uintptr_t)base, .end = (uintptr_t)base + size};
    vbuf_monitor_covers(watch, range.start, range.end);
    vbuf_monitor_collect(watch, empty_if_touched, &range);
    return range.end == 0;
}

struct vbuf_lock *shim_lock_create(bool threads)
{
    struct vbuf_lock *lock = malloc(sizeof *lock);
    vbuf_lock_init(lock, threads);
    return lock;
}

void shim_lock_destroy(struct vbuf_lock *lock)
{
    vbuf_lock_destroy(lock);
    free(lock);
}

void shim_lock_unbias(struct vbuf_lock *lock)
{
    vbuf_lock_unbias(lock);
}

void shim_lock_enter(struct vbuf_lock *lock, bool as_service_thread)
{
    if (as_service_thread)
        vbuf_lock_seize(lock);
    else
        vbuf_lock(lock);
}

void shim_lock_leave(struct vbuf_lock *lock, bool as_service_thread)
{
    if (as_service_thread)
        vbuf_lock_return(lock);
    else
        vbuf_unlock(lock);
}

bool shim_rank_ports(struct shim_port *ports, unsigned count, const char *xml, unsigned long cpus,
                     unsigned local_rank)
{
    struct vbuf_port_info *ranked = calloc(count, sizeof *ranked);
    for (unsigned i = 0; i < count; i++) {
        ranked[i] = (struct vbuf_port_info){.number = 1, .speed = 1000 * ports[i].gbps};
        ranked[i].fault = ports[i].down ? VBUF_PORT_DOWN : VBUF_PORT_USABLE;
        snprintf(ranked[i].name, sizeof ranked[i].name, "%s", ports[i].name);
    }
    hwloc_topology_t topology;
    hwloc_cpuset_t bound = hwloc_bitmap_alloc();
    hwloc_bitmap_from_ulong(bound, cpus);
    hwloc_topology_init(&topology);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    bool loaded = hwloc_topology_set_xml(topology, xml) == 0 && hwloc_topology_load(topology) == 0;
    if (loaded)
        vbuf_ports_rank(ranked, count, topology, bound, local_rank);
    for (unsigned i = 0; i < count; i++)
        memcpy(ports[i].name, ranked[i].name, sizeof ports[i].name);
    free(ranked);
    hwloc_topology_destroy(topology);
    hwloc_bitmap_free(bound);
    return loaded;
}
