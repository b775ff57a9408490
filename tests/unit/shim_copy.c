#include "shim.h"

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
