/*
 * Preloaded into the ranks of Open MPI 5 and later, it holds back what the BTLs have published, as
 * the launcher of a large job may. $LATE_ASKS requests for a card time out before it all arrives.
 * More than $MOST_ASKS such requests end the rank.
 */
#if __has_include(<pmix.h>) /* Open MPI 4 keeps it to itself */
#include <dlfcn.h>
#include <pmix.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

pmix_status_t PMIx_Get(const pmix_proc_t *proc, const char key[], const pmix_info_t info[],
                       size_t count, pmix_value_t **value)
{
    static long asks;
    const char *late_asks = getenv("LATE_ASKS"), *most_asks = getenv("MOST_ASKS");
    bool has_timeout = count == 1 && PMIX_CHECK_KEY(info, PMIX_TIMEOUT);
    if (late_asks && has_timeout && key && strncmp(key, "btl.", 4) == 0) {
        asks += strncmp(key, "btl.vbuf.", 9) == 0;
        if (most_asks && asks > strtol(most_asks, NULL, 10))
            abort();
        if (asks <= strtol(late_asks, NULL, 10)) {
            usleep(10000);
            return PMIX_ERR_TIMEOUT;
        }
    }
    __typeof__(PMIx_Get) *real = dlsym(RTLD_NEXT, "PMIx_Get");
    return real(proc, key, info, count, value);
}
#endif
