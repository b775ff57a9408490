/* vbuf-check, which `vbufctl check` runs. MPI only carries the arrangements and the results, and
 * does so without RDMA: a broken rail is something to report, not the end of the job. */
#include "tools/check/report.h"
#include "tools/check/traffic.h"
#include "tools/node.h"
#include "tools/text.h"

#include <locale.h>
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MPI_PATIENCE_S = 120, PROGRESS_INTERVAL_S = 2 };

static MPI_Comm testers;

static void give_up_on_mpi(int signal_number)
{
    static const char message[] =
        "vbufctl: a host has stopped answering over TCP, which the check needs to compare results. "
        "Name a working network with --mca btl_tcp_if_include\n";
    (void)signal_number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* Everyone fills in their own element, and gets the others'. */
static void share(void *elements, size_t size)
{
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, elements, (int)size, MPI_BYTE, testers);
}

/* One rank of each host takes part, or two if there is only one host. Returns whether it is. */
static bool choose_testers(void)
{
    MPI_Comm node;
    int ranks, node_ranks, node_rank;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_size(node, &node_ranks);
    MPI_Comm_rank(node, &node_rank);
    MPI_Comm_free(&node);
    bool is_one_node = node_ranks == ranks;
    MPI_Comm_split(MPI_COMM_WORLD, node_rank <= is_one_node ? 0 : MPI_UNDEFINED, 0, &testers);
    return is_one_node;
}

static const char *network_of(const struct vbuf_port_info *port)
{
    char text[INET6_ADDRSTRLEN];
    struct vbuf_network network = port->address[0].network;
    if (port->addresses == 0 || vbuf_network_is_link_local(&network))
        return "";
    for (unsigned bit = network.prefix; bit < 8 * sizeof network.bytes; bit++)
        network.bytes[bit / 8] &= ~(0x80 >> bit % 8);
    return format("%s/%d", vbuf_network_format(&network, text), network.prefix);
}

static void describe_port(struct host_port *port, const struct vbuf_port_info *found,
                          const struct vbuf_config *config)
{
    const char *name = node_port_name(found);
    struct port_trial trial = found->fault == VBUF_PORT_USABLE
                                  ? node_try_port(*config, name)
                                  : (struct port_trial){.refusal = vbuf_port_fault_text(found)};
    snprintf(port->name, sizeof port->name, "%s", name);
    snprintf(port->network, sizeof port->network, "%s", network_of(found));
    snprintf(port->unusable, sizeof port->unusable, "%s", trial.refusal ? trial.refusal : "");
    port->short_of_memlock = trial.short_of_memlock;
    port->mtu = found->mtu;
    port->megabits = found->speed;
}

static void describe_host(struct host *host, struct vbuf_config *config)
{
    static struct vbuf_port_info ports[VBUF_MAX_PORTS];
    struct ompi ompi = ompi_open(NULL);
    const char *mistake = node_read_config(&ompi, config);
    if (mistake)
        die("%s: %s", config->host, mistake);
    snprintf(host->name, sizeof host->name, "%s", config->host);
    host->has_component = ompi_component_folder(&ompi) || ompi_loads_vbuf(&ompi);
    host->wants_verbs = config->links & 1U << VBUF_VERBS;
    host->wants_shm = config->links & 1U << VBUF_SHM;
    host->memlock = vbuf_memlock_limit();
    unsigned count = host->wants_verbs ? vbuf_ports_find(config, ports) : 0;
    for (unsigned i = 0; i < count && host->port_count < MAX_PORTS; i++)
        if (ports[i].fault != VBUF_PORT_EXCLUDED)
            describe_port(&host->ports[host->port_count++], &ports[i], config);
}

static struct result test_with(struct fabric *fabric, const struct rail *rail, int self,
                               int partner, struct vbuf_config config)
{
    enum outcome plan = fabric_plan(rail, self, partner);
    if (plan != PLANNED)
        return (struct result){.outcome = plan};
    struct host_port *port = rail->members[self].port;
    node_select_port(&config, port ? port->name : NULL);
    config.local_size = fabric->is_one_node ? 2 : 1;
    config.local_rank = fabric->is_one_node ? self : 0;
    return traffic_test(config, testers, self, partner,
                        port ? port->failure : fabric->hosts[self].shm_failure);
}

static void run_rounds(struct fabric *fabric, int self, const struct vbuf_config *config)
{
    struct result *seen = scratch(fabric->host_count, sizeof *seen);
    int rounds = fabric_round_count(fabric);
    double next_progress = 0;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < fabric->rail_count; i++) {
            struct rail *rail = &fabric->rails[i];
            if (self == 0 && clock_seconds() > next_progress) {
                fprintf(stderr, "Checking %s, round %d of %d\n", rail->name, round + 1, rounds);
                next_progress = clock_seconds() + PROGRESS_INTERVAL_S;
            }
            alarm(MPI_PATIENCE_S + 10 * config->probe_timeout);
            seen[self] =
                test_with(fabric, rail, self, fabric_partner(fabric, round, self), *config);
            share(seen, sizeof *seen);
            fabric_record(fabric, rail, round, seen);
        }
    }
}

static int check(bool is_one_node, bool as_json)
{
    int self;
    struct vbuf_config config;
    struct fabric fabric = {.is_one_node = is_one_node};
    MPI_Comm_rank(testers, &self);
    MPI_Comm_size(testers, &fabric.host_count);
    if (fabric.host_count < 2) {
        fputs("vbufctl: check needs at least two ranks: 'mpirun --host a,b vbufctl check', or "
              "'mpirun -np 2 vbufctl check' for this node alone\n",
              stderr);
        return EXIT_USAGE;
    }
    fabric.hosts = scratch(fabric.host_count, sizeof *fabric.hosts);
    describe_host(&fabric.hosts[self], &config);
    share(fabric.hosts, sizeof *fabric.hosts);
    fabric_find_rails(&fabric, self == 0);
    run_rounds(&fabric, self, &config);
    share(fabric.hosts, sizeof *fabric.hosts); /* now with the reasons for failures */
    alarm(0);
    return self != 0 || report_print(&fabric, as_json) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    /* mpirun gives its ranks a terminal even when its own output goes to a file. */
    setenv("NO_COLOR", "1", true);
    setenv("OMPI_MCA_pml", "ob1", true);
    setenv("OMPI_MCA_btl", "^vbuf,openib,ofi,uct,usnic", true);
    setenv("OMPI_MCA_osc", "^ucx", true);
    setenv("OMPI_MCA_coll", "^hcoll,ucc", true);
    MPI_Init(NULL, NULL);
    signal(SIGALRM, give_up_on_mpi);
    alarm(MPI_PATIENCE_S);
    bool is_one_node = choose_testers();
    int status = EXIT_SUCCESS;
    if (testers != MPI_COMM_NULL)
        status = check(is_one_node, argc > 1 && strcmp(argv[1], "--json") == 0);
    alarm(0);
    fflush(stdout);
    MPI_Finalize();
    return status;
}
