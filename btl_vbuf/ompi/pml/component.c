/*
 * How the PML gets in. It loses the selection to ob1 on purpose, and when it is then finalized, it
 * puts its own entries in front of ob1's. So no job is left without a PML, and ranks that do not
 * have ours still agree with those that do.
 */
#include "ompi/enabling.h"
#include "ompi/pml/wait.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/runtime/params.h"
#include "opal/runtime/opal_params.h"
#if OMPI_MAJOR_VERSION >= 5
#include "opal/mca/accelerator/base/base.h"
#endif

#include <stdlib.h>
#include <string.h>

mca_pml_base_module_t pml_vbuf_ob1;

static bool is_named;

static const char *selection(void)
{
    const char *text = ompi_pml_base_framework.framework_selection;
    return text ? text : "";
}

static const char *mismatch(void)
{
    if (btl_vbuf_mismatch())
        return btl_vbuf_mismatch();
    return ompi_communicator_t_class.cls_sizeof != sizeof(ompi_communicator_t) ||
                   ompi_request_t_class.cls_sizeof != sizeof(ompi_request_t) ||
                   ompi_datatype_t_class.cls_sizeof != sizeof(ompi_datatype_t)
               ? ", whose communicators or requests are laid out otherwise"
               : NULL;
}

/* For "pml = vbuf" Open MPI has loaded nothing else. This loads what an enabled site would. */
static int load_ob1(void)
{
    mca_base_framework_t *framework = &ompi_pml_base_framework;
    char *given = framework->framework_selection;
    opal_list_item_t *ours = opal_list_remove_first(&framework->framework_components);
    framework->framework_selection = VBUF_ENABLED_PMLS ",vbuf";
    int result = mca_base_framework_components_register(framework, MCA_BASE_REGISTER_DEFAULT);
    opal_list_append(&framework->framework_components, ours);
    framework->framework_selection = strdup(VBUF_ENABLED_PMLS);
    free(given);
    return result;
}

static int register_component(void)
{
    is_named = btl_vbuf_names(selection(), "vbuf");
    if (mismatch()) /* every rank says why, since the first to end the job kills the others */
        return btl_vbuf_decline(mismatch(), is_named);
    btl_vbuf_note_pml(is_named);
    return is_named && opal_list_get_size(&ompi_pml_base_framework.framework_components) == 1
               ? load_ob1()
               : OMPI_SUCCESS;
}

/* Open MPI starts only the components in this array. */
static int open_component(void)
{
    if (!is_named && strcmp(selection(), VBUF_ENABLED_PMLS) != 0)
        return OMPI_ERR_NOT_AVAILABLE;
    opal_pointer_array_add(&mca_pml_base_pml, strdup("vbuf"));
    opal_pointer_array_add(&mca_pml_base_pml, strdup("ob1"));
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool threads)
{
    static mca_pml_base_module_t never_used;
    (void)progress_threads, (void)threads;
    *priority = -1;
    return &never_used;
}

static bool is_monitored(void)
{
    const int *level = NULL;
    mca_base_var_get_value(mca_base_var_find("ompi", "pml", "monitoring", "enable"), (void *)&level,
                           NULL, NULL);
    return level && *level;
}

/* Why this process leaves all communicators to ob1, or NULL. */
static const char *obstacle(void)
{
    if (!btl_vbuf.context)
        return "vbuf has no link here";
    if (is_monitored())
        return "pml/monitoring reads ob1's requests";
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled)
        return "fault tolerance needs ob1";
#endif
#if OMPI_MAJOR_VERSION >= 5
    if (strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, "null") !=
        0)
        return "buffers may be on a GPU";
#elif OPAL_CUDA_SUPPORT
    if (opal_cuda_support)
        return "buffers may be on a GPU";
#endif
    return NULL;
}

static void stop(void)
{
    pml_vbuf_waits_stop();
    pml_vbuf_peers_stop();
    pml_vbuf_requests_stop();
}

static void take_over(void)
{
    btl_vbuf.progress = pml_vbuf_progress;
    btl_vbuf.stop_pml = stop;
    pml_vbuf_peers_start();
    pml_vbuf_waits_start();
    pml_vbuf_lengthen_accumulates();
    pml_vbuf_offer_sends(&mca_pml);
    pml_vbuf_offer_receives(&mca_pml);
    mca_pml.pml_start = pml_vbuf_start;
    mca_pml.pml_max_contextid = vbuf_min(mca_pml.pml_max_contextid, PML_VBUF_CONTEXTS - 1);
}

/* By now ob1 has started the BTLs, and with them the engine. */
static int lie_over_ob1(void)
{
    /* From version 5 on, pml/monitoring may have put itself over the winner already. */
    const char *winner = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (!vbuf_words_contain("ob1,monitoring", winner))
        return OMPI_SUCCESS;
    if (btl_vbuf_is_another_file())
        btl_vbuf_say_once("pml", "mca_pml_vbuf.so is a copy, and has to be a symbolic link to the "
                                 "mca_btl_vbuf.so in use. ob1 carries the job.");
    if (!is_named && !btl_vbuf_has_enabled_btls())
        return OMPI_SUCCESS;
    if (!btl_vbuf_is_selected("vbuf"))
        btl_vbuf_say_once(
            "pml", "the btl parameter leaves out vbuf, which pml vbuf needs. ob1 carries the job.");
    const char *why_not = obstacle();
    if (!why_not && pml_vbuf_requests_start() != OPAL_SUCCESS)
        why_not = "this rank is out of memory";
    VBUF_LOG(&btl_vbuf_config, VBUF_LOG_SETUP, "the PML %s%s",
             why_not ? "leaves all to ob1: " : "is in use", why_not ? why_not : "");
    pml_vbuf_announce(!why_not);
    pml_vbuf_ob1 = mca_pml;
    mca_pml.pml_add_comm = pml_vbuf_add_comm;
    mca_pml.pml_del_comm = pml_vbuf_del_comm;
    if (!why_not)
        take_over();
    return OMPI_SUCCESS;
}

#if OMPI_MAJOR_VERSION >= 5
#define PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#else
#define PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#endif

__attribute__((visibility("default"))) mca_pml_base_component_t mca_pml_vbuf_component = {
    .pmlm_version = {PML_VERSION, .mca_component_name = "vbuf",
                     MCA_BASE_MAKE_VERSION(component, VBUF_MAJOR, VBUF_MINOR, VBUF_RELEASE),
                     .mca_open_component = open_component,
                     .mca_register_component_params = register_component},
    .pmlm_init = init,
    .pmlm_finalize = lie_over_ob1,
};
