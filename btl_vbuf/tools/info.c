/* vbufctl info: what vbuf finds on this node, and what stands in its way. */
#include "mem/monitor.h"
#include "tools/commands.h"
#include "tools/findings.h"
#include "tools/json.h"
#include "tools/node.h"
#include "tools/param_file.h"
#include "tools/text.h"
#include "tools/vendor_fabric.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Below this limit, the large messages of ordinary programs are copied. */
#define AMPLE_MEMLOCK (256 * VBUF_MIB)

struct survey {
    struct ompi ompi;
    const char *component;
    const char *why_not_vbuf, *why_not_pml;
    int site_format, user_format; /* of their blocks, or 0 */
    struct vbuf_config config;
    struct vbuf_port_info ports[VBUF_MAX_PORTS];
    bool usable[VBUF_MAX_PORTS];
    unsigned port_count;
    uint64_t memlock;
    bool can_watch, can_attach;
    struct finding *findings;
};

static void note(struct survey *survey, enum severity severity, const char *kind,
                 const char *problem, const char *fix)
{
    findings_add(&survey->findings, severity, kind, NULL, problem, fix);
}

static void survey_pml(struct survey *survey)
{
    const struct ompi *ompi = &survey->ompi;
    survey->why_not_pml = survey->why_not_vbuf ? survey->why_not_vbuf : ompi_why_not_pml(ompi);
    if (ompi_loads_vbuf(ompi)
            ? !ompi_has_component(ompi, "pml", "vbuf")
            : survey->component &&
                  access(format("%s/mca_pml_vbuf.so", survey->component), R_OK) != 0)
        note(survey, WARNING, "pml_not_installed",
             "mca_pml_vbuf.so is missing, so no job can use vbuf's PML",
             "install this release again; the file is a link to mca_btl_vbuf.so, in the same "
             "folder");
    else if (survey->why_not_pml && !survey->why_not_vbuf)
        note(survey, WARNING, "pml_not_selected",
             format("a plain mpirun uses ob1 over vbuf's BTL, and not vbuf's PML: %s",
                    survey->why_not_pml),
             format("run 'vbufctl enable%s' with this release, and unset what overrides it",
                    survey->user_format ? " --user" : ""));
}

static void survey_open_mpi(struct survey *survey, const char *prefix)
{
    survey->ompi = ompi_open(prefix);
    survey->component = ompi_component_folder(&survey->ompi);
    survey->why_not_vbuf = ompi_why_not_vbuf(&survey->ompi);
    survey->site_format = param_file_block_format(survey->ompi.site_file);
    survey->user_format = param_file_block_format(survey->ompi.user_file);
    if (!survey->component && !ompi_loads_vbuf(&survey->ompi))
        note(survey, FAULT, "not_installed", "vbuf is not installed for this Open MPI",
             format("./configure --with-ompi=%s && make install", survey->ompi.prefix));
    if (survey->why_not_vbuf)
        note(survey, WARNING, "not_selected",
             format("a plain mpirun does not use vbuf: %s", survey->why_not_vbuf),
             "run 'vbufctl enable' (or 'enable --user'), and unset what overrides it");
    if (survey->user_format == 1)
        note(survey, WARNING, "old_user_block",
             format("%s has a block of format 1, which stops the jobs of every other Open MPI",
                    survey->ompi.user_file),
             "run 'vbufctl enable --user' again");
    const char *mistake = node_read_config(&survey->ompi, &survey->config);
    if (mistake)
        note(survey, FAULT, "bad_parameter", mistake,
             format("correct it in the environment, %s or %s", survey->ompi.user_file,
                    survey->ompi.site_file));
    if (!survey->why_not_vbuf)
        survey->why_not_vbuf = mistake;
    survey_pml(survey);
    const char *loss = survey->why_not_vbuf ? NULL : vendor_fabric_loss(&survey->ompi);
    if (loss)
        note(survey, WARNING, "displaces_cm", loss, VENDOR_FABRIC_FIX);
}

static void rank_ports(struct survey *survey)
{
    hwloc_topology_t topology = vbuf_topology_load();
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    if (!cpus || !topology || hwloc_get_cpubind(topology, cpus, 0) != 0)
        die("hwloc cannot read this machine's topology: %m");
    vbuf_ports_rank(survey->ports, survey->port_count, topology, cpus, 0);
    hwloc_topology_destroy(topology);
    hwloc_bitmap_free(cpus);
}

static void survey_ports(struct survey *survey)
{
    survey->memlock = vbuf_memlock_limit();
    if (!(survey->config.links & 1U << VBUF_VERBS))
        return;
    survey->port_count = vbuf_ports_find(&survey->config, survey->ports);
    if (survey->port_count == 0) {
        note(survey, WARNING, "no_device", "no RDMA device: vbuf reaches only this node's ranks",
             NO_DEVICE_FIX);
        return;
    }
    rank_ports(survey);
    bool short_of_memlock = false;
    for (unsigned i = 0; i < survey->port_count; i++) {
        const struct vbuf_port_info *port = &survey->ports[i];
        const char *name = node_port_name(port);
        if (port->fault == VBUF_PORT_USABLE) {
            struct port_trial trial = node_try_port(survey->config, name);
            survey->usable[i] = !trial.refusal;
            short_of_memlock |= trial.short_of_memlock;
            if (trial.refusal && !trial.short_of_memlock)
                note(survey, FAULT, "port_unusable", format("%s: %s", name, trial.refusal),
                     "look at dmesg, and at the permissions in /dev/infiniband");
        } else if (port->fault != VBUF_PORT_EXCLUDED) {
            note(survey, WARNING, "port_unusable",
                 format("%s: %s", name, vbuf_port_fault_text(port)),
                 "if the port is a spare, name it in btl_vbuf_if_exclude");
        }
    }
    if (survey->memlock < AMPLE_MEMLOCK)
        note(survey, short_of_memlock ? FAULT : WARNING, "memlock",
             format("the memlock limit of %s %s", format_bytes(survey->memlock),
                    short_of_memlock ? "is too low for zero-copy RDMA"
                                     : "makes vbuf copy the messages that do not fit"),
             MEMLOCK_FIX);
}

/* Ranks are siblings, which Yama treats more strictly than a parent and its child. */
static bool siblings_can_attach(void)
{
    char byte = 0;
    int ready[2], status = -1;
    if (pipe(ready) != 0)
        die("cannot create a pipe: %m");
    pid_t target = fork();
    if (target == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        close(ready[1]);
        _exit(pause());
    }
    close(ready[1]);
    pid_t reader = target > 0 && read(ready[0], &byte, 1) == 0 ? fork() : -1;
    if (reader < 0)
        die("cannot start a process: %m");
    struct iovec place = {&byte, 1};
    if (reader == 0)
        _exit(process_vm_readv(target, &place, 1, &place, 1, 0) != 1);
    waitpid(reader, &status, 0);
    kill(target, SIGKILL);
    waitpid(target, NULL, 0);
    close(ready[0]);
    return status == 0;
}

static void survey_memory(struct survey *survey)
{
    survey->can_attach = siblings_can_attach();
    if (!survey->can_attach)
        note(survey, WARNING, "no_cross_memory_attach",
             "cross-memory attach is forbidden, so large messages in this node are copied twice",
             "set kernel.yama.ptrace_scope to 0 or 1; in a container, allow process_vm_readv");
    struct vbuf_watch_advice advice;
    struct vbuf_monitor *watch = vbuf_monitor_open(&advice);
    survey->can_watch = watch != NULL;
    if (watch)
        vbuf_monitor_close(watch);
    else if (survey->config.cache == VBUF_CACHE_AUTO)
        note(survey, WARNING, "no_memory_watch",
             format("memory cannot be watched (%s), so each large RDMA transfer has to register "
                    "its buffer anew",
                    advice.cause),
             advice.cure);
}

static const char *address_of(const struct vbuf_port_info *port)
{
    char *text = scratch(INET6_ADDRSTRLEN, 1);
    return port->addresses ? vbuf_network_format(&port->address[0].network, text) : "";
}

static const char *interface_of(const struct vbuf_port_info *port)
{
    return port->addresses ? port->address[0].interface : "";
}

static const char *state_of(const struct survey *survey, unsigned index)
{
    static const char *const names[] = {[VBUF_PORT_USABLE] = "refused",
                                        [VBUF_PORT_EXCLUDED] = "excluded",
                                        [VBUF_PORT_DOWN] = "down",
                                        [VBUF_PORT_NO_ADDRESS] = "no_address"};
    return survey->usable[index] ? "usable" : names[survey->ports[index].fault];
}

static const char *yes_or_no(bool yes)
{
    return yes ? paint(GREEN, "yes") : paint(YELLOW, "no");
}

static const char *block_text(int block_format)
{
    return block_format ? format("format %d", block_format) : "none";
}

static void print_survey(const struct survey *survey)
{
    printf("Open MPI             %s under %s\n", survey->ompi.version, survey->ompi.prefix);
    printf("Installed component  %s\n",
           survey->component ? format("%s/mca_btl_vbuf.so", survey->component) : "none");
    printf("Enabling blocks      site: %s, user: %s\n", block_text(survey->site_format),
           block_text(survey->user_format));
    printf("mpirun uses vbuf     %s\n", yes_or_no(!survey->why_not_vbuf));
    printf("mpirun uses its PML  %s\n", yes_or_no(!survey->why_not_pml));
    printf("Memlock limit        %s\n",
           survey->memlock == UINT64_MAX ? "unlimited" : format_bytes(survey->memlock));
    printf("Can watch memory     %s\n", yes_or_no(survey->can_watch));
    printf("Cross-memory attach  %s\n", yes_or_no(survey->can_attach));
    if (survey->port_count)
        printf("\n%s\n", paint(BOLD, "PORT         FABRIC      Gb/s   MTU DISTANCE STATE      "
                                     "INTERFACE ADDRESS"));
    for (unsigned i = 0; i < survey->port_count; i++) {
        const struct vbuf_port_info *port = &survey->ports[i];
        printf("%-12s %-10s %5g %5u %8s %-10s %-9s %s\n", node_port_name(port),
               vbuf_fabric_name(port->fabric), port->speed / 1e3, port->mtu,
               port->distance ? format("%u", port->distance) : "unknown", state_of(survey, i),
               interface_of(port), address_of(port));
    }
    puts(survey->findings ? "" : "\nNo problems.");
    findings_print(survey->findings, SIZE_MAX);
}

static json_t *port_json(const struct survey *survey, unsigned index)
{
    const struct vbuf_port_info *port = &survey->ports[index];
    return OBJECT_JSON({"name", text_json(node_port_name(port))},
                       {"fabric", text_json(vbuf_fabric_name(port->fabric))},
                       {"state", text_json(state_of(survey, index))},
                       {"interface", text_json(interface_of(port))},
                       {"address", text_json(address_of(port))},
                       {"megabits_per_s", count_json(port->speed)}, {"mtu", count_json(port->mtu)},
                       {"distance", port->distance ? count_json(port->distance) : json_null()});
}

static json_t *block_json(int block_format)
{
    return block_format ? count_json(block_format) : json_null();
}

static void write_json(const struct survey *survey)
{
    json_t *ports = json_array();
    for (unsigned i = 0; i < survey->port_count; i++)
        append_json(ports, port_json(survey, i));
    json_t *ompi = OBJECT_JSON({"version", text_json(survey->ompi.version)},
                               {"prefix", text_json(survey->ompi.prefix)},
                               {"component_dir", text_json(survey->component)},
                               {"uses_vbuf", json_boolean(!survey->why_not_vbuf)},
                               {"uses_pml", json_boolean(!survey->why_not_pml)},
                               {"site_block_format", block_json(survey->site_format)},
                               {"user_block_format", block_json(survey->user_format)});
    json_t *memlock = survey->memlock == UINT64_MAX ? json_null() : count_json(survey->memlock);
    json_t *document =
        OBJECT_JSON({"format", count_json(JSON_FORMAT)}, {"host", text_json(survey->config.host)},
                    {"open_mpi", ompi}, {"memlock_bytes", memlock},
                    {"can_watch_memory", json_boolean(survey->can_watch)},
                    {"cross_memory_attach", json_boolean(survey->can_attach)}, {"ports", ports},
                    {"problems", findings_json(survey->findings)});
    print_json("", document, 0);
    putchar('\n');
}

int info_command(const struct options *options)
{
    struct survey *survey = scratch(1, sizeof *survey);
    survey_open_mpi(survey, options->ompi);
    survey_memory(survey);
    survey_ports(survey);
    (options->json ? write_json : print_survey)(survey);
    return EXIT_SUCCESS;
}
