/* One test: checked traffic between two processes, through an engine opened for it alone, so that
 * a failure leaves nothing behind for the next test. */
#ifndef VBUF_CTL_CHECK_TRAFFIC_H
#define VBUF_CTL_CHECK_TRAFFIC_H

#include "tools/check/fabric.h"
#include "util/config.h"

/* Gives the partner `size` bytes, and replaces them with the partner's. */
typedef void swap_fn(int partner, void *bytes, size_t size);

/* Both ends call this at once. If the test fails and `failure` is empty, it gets the reason. */
struct result traffic_test(struct vbuf_config config, int self, int partner, swap_fn *swap,
                           char failure[REASON_SIZE]);

#endif
