/*
 * Makes MCA variables of our parameters. Open MPI reads "banana" as the number 0, so numbers are
 * read again from the text that the user gave.
 */
#include "ompi/common/common.h"

#include "opal/mca/base/mca_base_vari.h"
#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal_params.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_PARAMETERS = 32,
    EXCLUSIVITY = 2048, /* above tcp and openib, below vader and sm */
    LATENCY = 2,        /* relative, like the bandwidth; vader has 1 */
    BANDWIDTH = 100000,
};

struct vbuf_config btl_vbuf_config;

static struct variable {
    int index;
    size_t *number; /* or else it is text */
    char *text;
} variables[MOST_PARAMETERS];

static void set_module_defaults(mca_btl_base_module_t *module)
{
    module->btl_eager_limit = module->btl_rndv_eager_limit = btl_vbuf_config.eager_limit;
    module->btl_max_send_size = btl_vbuf_config.max_send_size;
    /* So that ob1 never takes its put pipeline, which hangs when a registration fails. */
    module->btl_min_rdma_pipeline_size = module->btl_rdma_pipeline_frag_size = SIZE_MAX / 2;
    module->btl_rdma_pipeline_send_length = 0;
    module->btl_exclusivity = EXCLUSIVITY;
    module->btl_latency = LATENCY;
    module->btl_bandwidth = BANDWIDTH;
}

static void register_variable(const struct vbuf_parameter *parameter, struct variable *variable)
{
    bool numeric =
        parameter->kind == VBUF_PARAMETER_NUMBER || parameter->kind == VBUF_PARAMETER_SIZE;
    *variable = (struct variable){.text = (char *)parameter->preset};
    if (!strcmp(parameter->name, "eager_limit"))
        variable->number = &btl_vbuf_module.btl_eager_limit;
    else if (!strcmp(parameter->name, "max_send_size"))
        variable->number = &btl_vbuf_module.btl_max_send_size;
    if (variable->number) {
        variable->index = mca_base_var_find(NULL, "btl", "vbuf", parameter->name);
        return;
    }
    if (numeric)
        variable->number = (size_t *)((char *)&btl_vbuf_config + parameter->offset);
    variable->index = mca_base_component_var_register(
        &mca_btl_vbuf_component.btl_version, parameter->name, parameter->help,
        numeric ? MCA_BASE_VAR_TYPE_SIZE_T : MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_3,
        MCA_BASE_VAR_SCOPE_READONLY, numeric ? (void *)variable->number : &variable->text);
}

int btl_vbuf_register_params(void)
{
    vbuf_config_init(&btl_vbuf_config);
    set_module_defaults(&btl_vbuf_module);
    int result = mca_btl_base_param_register(&mca_btl_vbuf_component.btl_version, &btl_vbuf_module);
    for (size_t i = 0; vbuf_parameters[i].name; i++)
        register_variable(&vbuf_parameters[i], &variables[i]);
    return result;
}

static const char *given_text(const char *name, const struct variable *variable, char room[64])
{
    const mca_base_var_t *known;
    if (!variable->number)
        return variable->text ? variable->text : "";
    if (mca_base_var_get(variable->index, &known) == OPAL_SUCCESS) {
        snprintf(room, 64, "OMPI_MCA_btl_vbuf_%s", name);
        if (known->mbv_source == MCA_BASE_VAR_SOURCE_ENV && getenv(room))
            return getenv(room);
        const mca_base_var_file_value_t *line = known->mbv_file_value;
        if (known->mbv_source != MCA_BASE_VAR_SOURCE_SET && line && line->mbvfv_value)
            return line->mbvfv_value;
    }
    snprintf(room, 64, "%zu", *variable->number);
    return room;
}

static void refuse(const char *error)
{
    btl_vbuf_say_once(error,
                      "%s vbuf is not used. Another transport, such as TCP, has to carry "
                      "the job.",
                      error);
    snprintf(btl_vbuf.warning, sizeof btl_vbuf.warning, "a parameter has a bad value.");
}

bool btl_vbuf_read_params(void)
{
    mca_btl_base_module_t *module = &btl_vbuf_module;
    char error[VBUF_TEXT_SIZE], room[64];
    bool good = true;
    for (size_t i = 0; vbuf_parameters[i].name; i++) {
        const char *name = vbuf_parameters[i].name;
        if (vbuf_config_set(&btl_vbuf_config, name, given_text(name, &variables[i], room), error))
            continue;
        refuse(error);
        good = false;
    }
    if (good && !(good = vbuf_config_finish(&btl_vbuf_config, error)))
        refuse(error);
    btl_vbuf.told_of_fallback = !good && btl_vbuf_config.fallback != VBUF_FALLBACK_ERROR;

    module->btl_eager_limit = btl_vbuf_config.eager_limit;
    module->btl_max_send_size = btl_vbuf_config.max_send_size;
    module->btl_rndv_eager_limit = vbuf_min(module->btl_rndv_eager_limit, module->btl_eager_limit);
    if (opal_btl_base_framework.framework_verbose > (int)btl_vbuf_config.verbose)
        btl_vbuf_config.verbose = opal_btl_base_framework.framework_verbose;
    if (opal_leave_pinned == 0)
        btl_vbuf_config.cache = VBUF_CACHE_OFF;
    return good;
}
