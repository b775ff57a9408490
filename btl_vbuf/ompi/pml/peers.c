/*
 * Finds the engine's peer for a process. If no link reaches it, the BTL that ob1 would use carries
 * our records: one at a time, so that what waits for a slow peer waits uncopied, in the engine.
 */
#include "ompi/pml/pml.h"

#include "ompi/mca/bml/base/base.h"

#include <search.h>
#include <stdlib.h>

enum { RELAY_TAG = MCA_BTL_TAG_USR + 'v', RECORDS_A_TURN = 16 };

/* Precedes a relayed record. Not every BTL keeps order. */
struct relay_header {
    opal_process_name_t sender;
    uint64_t sequence;
};

struct early_record {
    struct vbuf_list node;
    uint64_t sequence;
    size_t size;
    char bytes[];
};

struct process {
    uint64_t name; /* first, as the tree's key */
    struct vbuf_peer *linked, *relayed;
    bool has_been_tried;
    struct vbuf_list relays; /* with `relayed` */
    struct vbuf_list early;
    uint64_t sent, arrived;
    mca_btl_base_module_t *btl;
    struct mca_btl_base_endpoint_t *endpoint;
    mca_btl_base_descriptor_t *descriptor; /* for the next record */
    _Atomic bool is_with_btl;
};

_Atomic bool pml_vbuf_has_relays;

/* Recursive, since a BTL may deliver while it sends. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void *processes;
static struct vbuf_list relays = {&relays, &relays};

static int compare_names(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* NULL if the heap is exhausted. */
static struct process *process_named(opal_process_name_t opal_name)
{
    uint64_t name = btl_vbuf_name(opal_name);
    struct process **found = tfind(&name, &processes, compare_names);
    if (found)
        return *found;
    struct process *process = calloc(1, sizeof *process);
    if (!process)
        return NULL;
    process->name = name;
    vbuf_list_init(&process->early);
    if (tsearch(process, &processes, compare_names))
        return process;
    free(process);
    return NULL;
}

static struct vbuf_peer *relay_to(struct process *process, ompi_proc_t *proc)
{
    if (process->relayed)
        return process->relayed;
    mca_bml_base_endpoint_t *btls = mca_bml_base_get_endpoint(proc);
    if (!btls || !mca_bml_base_btl_array_get_size(&btls->btl_eager) ||
        !(process->relayed = vbuf_relay_open(btl_vbuf.context, process->name)))
        return NULL;
    process->btl = btls->btl_eager.bml_btls->btl;
    process->endpoint = btls->btl_eager.bml_btls->btl_endpoint;
    vbuf_list_append(&relays, &process->relays);
    pml_vbuf_has_relays = true;
    return process->relayed;
}

struct vbuf_peer *pml_vbuf_find_peer(ompi_proc_t *proc)
{
    pthread_mutex_lock(&lock);
    struct process *process = process_named(proc->super.proc_name);
    struct vbuf_peer *peer = NULL;
    if (process) {
        if (!process->has_been_tried && !process->relayed)
            process->linked = btl_vbuf_reach(&proc->super);
        process->has_been_tried = true;
        peer = process->linked ? process->linked : relay_to(process, proc);
    }
    pthread_mutex_unlock(&lock);
    return peer;
}

static void sent(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                 mca_btl_base_descriptor_t *descriptor, int status)
{
    (void)btl, (void)endpoint;
    if (status != OPAL_SUCCESS)
        btl_vbuf_failed(
            NULL, ((struct process *)descriptor->des_cbdata)->relayed,
            "the BTL that carries our messages to a peer without RDMA has lost it. The job ends.");
    ((struct process *)descriptor->des_cbdata)->is_with_btl = false;
}

static bool fill_descriptor(struct process *process)
{
    struct relay_header header = {OPAL_PROC_MY_NAME, process->sent};
    if (!process->descriptor)
        process->descriptor = process->btl->btl_alloc(
            process->btl, process->endpoint, MCA_BTL_NO_ORDER, sizeof header + VBUF_RELAY_RECORD,
            MCA_BTL_DES_FLAGS_PRIORITY | MCA_BTL_DES_FLAGS_BTL_OWNERSHIP |
                MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    if (!process->descriptor)
        return false;
    mca_btl_base_segment_t *segment = process->descriptor->des_segments;
    size_t size = vbuf_relay_take(process->relayed, (char *)segment->seg_addr.pval + sizeof header);
    if (!size)
        return false;
    memcpy(segment->seg_addr.pval, &header, sizeof header);
    segment->seg_len = sizeof header + size;
    process->descriptor->des_cbfunc = sent;
    process->descriptor->des_cbdata = process;
    process->sent++;
    return true;
}

static bool relay_record(struct process *process)
{
    if (process->is_with_btl || !fill_descriptor(process))
        return false;
    mca_btl_base_descriptor_t *descriptor = process->descriptor;
    process->descriptor = NULL;
    process->is_with_btl = true;
    int result = process->btl->btl_send(process->btl, process->endpoint, descriptor, RELAY_TAG);
    if (result < 0 && result != OPAL_ERR_RESOURCE_BUSY)
        sent(process->btl, process->endpoint, descriptor, result);
    return true;
}

int pml_vbuf_relay_records(void)
{
    int relayed = 0;
    if (pthread_mutex_trylock(&lock) != 0)
        return 0;
    VBUF_LIST_EACH (node, &relays)
        for (int turn = 0;
             turn < RECORDS_A_TURN && relay_record(VBUF_OWNER(node, struct process, relays));
             turn++)
            relayed++;
    pthread_mutex_unlock(&lock);
    return relayed;
}

static struct early_record *take_next_record(struct process *process)
{
    VBUF_LIST_EACH (node, &process->early)
        if (VBUF_OWNER(node, struct early_record, node)->sequence == process->arrived)
            return VBUF_OWNER(vbuf_list_pop(node->prev), struct early_record, node);
    return NULL;
}

static void pass_on_early_records(struct process *process)
{
    for (struct early_record *record; (record = take_next_record(process)); free(record)) {
        process->arrived++;
        vbuf_relay_arrived(process->relayed, record->bytes, record->size);
    }
}

static bool take_record(const mca_btl_base_segment_t *segment)
{
    struct relay_header header;
    if (segment->seg_len < sizeof header)
        return false;
    memcpy(&header, segment->seg_addr.pval, sizeof header);
    size_t size = segment->seg_len - sizeof header;
    struct process *process = process_named(header.sender);
    struct early_record *record = malloc(sizeof *record + size);
    if (!process || !record ||
        !relay_to(process, (ompi_proc_t *)ompi_proc_for_name(header.sender))) {
        free(record);
        return false;
    }
    record->sequence = header.sequence;
    record->size = size;
    memcpy(record->bytes, (char *)segment->seg_addr.pval + sizeof header, size);
    vbuf_list_append(&process->early, &record->node);
    pass_on_early_records(process);
    return true;
}

#if OMPI_MAJOR_VERSION >= 5
static void arrived(mca_btl_base_module_t *btl, const mca_btl_base_receive_descriptor_t *descriptor)
{
#else
static void arrived(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                    mca_btl_base_descriptor_t *descriptor, void *user)
{
    (void)tag, (void)user;
#endif
    (void)btl;
    pthread_mutex_lock(&lock);
    bool is_taken = !btl_vbuf.context || take_record(descriptor->des_segments);
    pthread_mutex_unlock(&lock);
    if (!is_taken)
        btl_vbuf_failed(NULL, NULL,
                        "a message from a peer without RDMA is malformed, or this rank is out of "
                        "memory. The job ends.");
}

/* Among the ranks of our job that have a process structure, as all node mates do. */
static bool may_carry_messages(mca_btl_base_module_t *btl)
{
    size_t count = 0;
    ompi_proc_t **procs = ompi_proc_get_allocated(&count);
    bool does = !procs;
    for (size_t i = 0; procs && i < count && !does; i++) {
        mca_bml_base_endpoint_t *btls = procs[i]->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_BML];
        does = btls && mca_bml_base_btl_array_find(&btls->btl_send, btl);
    }
    free(procs);
    return does;
}

/*
 * vader or sm counts as in use because a window could take it, and so would lengthen every MPI_Test
 * by a quarter. With no message to carry, a turn in every eighth call is enough for it.
 */
void pml_vbuf_rest_shared_memory(void)
{
    mca_btl_base_module_t *btl = btl_vbuf_shared_memory();
    if (!btl || may_carry_messages(btl))
        return;
    VBUF_LOG(&btl_vbuf_config, VBUF_LOG_SETUP, "%s carries no messages, and is polled less often",
             btl->btl_component->btl_version.mca_component_name);
    opal_progress_register_lp(btl->btl_component->btl_progress);
}

void pml_vbuf_peers_start(void)
{
    mca_bml.bml_register(RELAY_TAG, arrived, NULL);
}

/* A spare descriptor goes with its BTL, which may be gone by now. */
static void process_free(void *object)
{
    struct process *process = object;
    VBUF_LIST_EACH (node, &process->early)
        free(VBUF_OWNER(node, struct early_record, node));
    free(process);
}

void pml_vbuf_peers_stop(void)
{
    tdestroy(processes, process_free);
    processes = NULL;
    vbuf_list_init(&relays);
    pml_vbuf_has_relays = false;
}
