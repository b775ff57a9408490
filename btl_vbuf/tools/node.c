#include "tools/node.h"

#include "tools/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

const char *node_read_config(const struct ompi *ompi, struct vbuf_config *config)
{
    /* ompi_info lists a component's parameters only if it finds the component. */
    const char *folder = ompi_loads_vbuf(ompi) ? NULL : ompi_component_folder(ompi);
    struct ompi with_vbuf = folder ? ompi_with_component(ompi, folder) : *ompi;
    char *error = scratch(VBUF_TEXT_SIZE, 1);
    vbuf_config_init(config);
    config->host = node_name();
    for (const struct vbuf_parameter *parameter = vbuf_parameters; parameter->name; parameter++) {
        const char *value =
            ompi_parameter_as_typed(&with_vbuf, format("btl_vbuf_%s", parameter->name));
        if (value && !vbuf_config_set(config, parameter->name, value, error))
            return error;
    }
    return vbuf_config_finish(config, error) ? NULL : error;
}

const char *node_name(void)
{
    struct utsname system;
    uname(&system);
    return format("%s", system.nodename);
}

const char *node_port_name(const struct vbuf_port_info *port)
{
    return format("%s:%d", port->name, port->number);
}

void node_select_port(struct vbuf_config *config, const char *port_name)
{
    config->links = 1U << (port_name ? VBUF_VERBS : VBUF_SHM);
    snprintf(config->if_include, sizeof config->if_include, "%s", port_name ? port_name : "");
    config->if_exclude[0] = '\0';
}

static void note_refusal(void *user, enum vbuf_medium medium, const char *message)
{
    (void)medium;
    ((struct port_trial *)user)->refusal = format("%s", message);
}

struct port_trial node_try_port(struct vbuf_config config, const char *port_name)
{
    static char messages[2 * LARGE_MESSAGE];
    struct port_trial trial = {.refusal = "vbuf cannot open it"};
    struct vbuf_callbacks callbacks = {.warn = note_refusal, .user = &trial};
    struct vbuf_counters counters = {0};
    struct vbuf_address address;
    node_select_port(&config, port_name);
    config.service_thread = false;
    config.max_pinned = 0; /* a budget that was chosen on purpose is no fault */
    struct vbuf_context *context = vbuf_open(&config, &callbacks, &counters, &address);
    if (!context) {
        trial.short_of_memlock = strstr(trial.refusal, "memlock") != NULL;
        return trial;
    }
    struct vbuf_remote_key *remote_key =
        vbuf_register(context, NULL, messages, sizeof messages, VBUF_ACCESS_ALL);
    if (!remote_key)
        die("out of memory");
    bool pinned = remote_key->key.rails != 0;
    vbuf_deregister(context, remote_key);
    vbuf_close(context);
    if (!pinned && vbuf_memlock_limit() == UINT64_MAX)
        return (struct port_trial){.refusal = "the device refuses to register memory"};
    return (struct port_trial){.short_of_memlock = !pinned};
}
