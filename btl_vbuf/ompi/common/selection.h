/* Which BTLs take part in this job, as the `btl` parameter and enabling have it. */
#ifndef BTL_VBUF_SELECTION_H
#define BTL_VBUF_SELECTION_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Whether a framework's selection asks for a component by name. */
bool btl_vbuf_names(const char *text, const char *component);
/* Registers a framework's selection ahead of the framework, to see its value. Returns its index. */
int btl_vbuf_register_selection(const char *project, const char *framework, char **text);
/* Whether that MCA variable exists, and nobody has set it. */
bool btl_vbuf_is_at_default(int index);
/* Sets a 32-bit parameter of another component, unless somebody has chosen its value. */
void btl_vbuf_change_default(int index, uint32_t value);
/* Whether `btl` asks for a component by name. */
bool btl_vbuf_is_named(const char *component);
/* Whether `btl` lets it take part: it is named, is not excluded, or there is no list. */
bool btl_vbuf_is_selected(const char *component);

/* Open MPI's own BTL for node mates (vader, later sm), or NULL if it has not started. */
struct mca_btl_base_module_t *btl_vbuf_shared_memory(void);

/* Registers btl_vbuf_enabled and returns its index. Safe in an Open MPI that we were not built for.
 */
int btl_vbuf_register_enabled(void);
/* Whether Open MPI has loaded the BTL from another file than this code, with an engine apart. */
bool btl_vbuf_is_another_file(void);
/* The PML tells whether `pml` has named it, before it changes that. */
void btl_vbuf_note_pml(bool is_named);
/* Whether vbuf is to carry this job: it is named, or else not excluded, and enabled or the job's
 * PML. */
bool btl_vbuf_is_wanted(void);
/* Whether vbuf is enabled, and the job has no `btl` of its own. */
bool btl_vbuf_has_enabled_btls(void);
/* Whether the job names tcp itself, and does not just get it from enabling. */
bool btl_vbuf_job_asks_for_tcp(void);
/* Without a list of names, node mates are vbuf's as they are in a plain job. Call it in init. */
void btl_vbuf_outrank_shared_memory(void);

/* user.c */
/* Does for this process what the site's block would. The loader calls it, before `btl` is read. */
void btl_vbuf_enable_for_user(void);
/* Keeps those settings from child processes. Open MPI has read them all by the first add_procs. */
void btl_vbuf_withdraw_user_settings(void);

#pragma GCC visibility pop

#endif
