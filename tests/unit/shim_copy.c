#include "shim.h"

#include "transport/shm/fill.h"
#include "util/copy.h"

void shim_copy(char *to, const char *from, size_t size)
{
    vbuf_copy(to, from, size);
}

void shim_copy_as_on_zen5(char *to, const char *from, size_t size)
{
#ifdef __x86_64__
    vbuf_copy_by_string(to, from, size);
#else
    vbuf_copy(to, from, size);
#endif
}

void shim_copy_as_on_amd(char *to, const char *from, size_t size)
{
#ifdef __x86_64__
    if (size >= VBUF_COPY_STEP && __builtin_cpu_supports("avx2")) {
        vbuf_copy_by_vectors(to, from, size);
        return;
    }
#endif
    vbuf_copy(to, from, size);
}

#ifdef __x86_64__
bool shim_ring_leads_on_zen(int generation, size_t size)
{
    const bool real[] = {vbuf_is_zen3_or_later, vbuf_is_zen5_or_later};
    vbuf_is_zen3_or_later = generation >= 3;
    vbuf_is_zen5_or_later = generation >= 5;
    bool leads = shm_ring_leads(&(struct vbuf_conn){.state = &(struct shm_peer){0}}, size);
    vbuf_is_zen3_or_later = real[0];
    vbuf_is_zen5_or_later = real[1];
    return leads;
}
#endif
