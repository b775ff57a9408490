/* One test: checked traffic between two processes, through an engine opened for it alone, so that
 * a failure leaves nothing behind for the next test. */
#ifndef VBUF_CTL_CHECK_TRAFFIC_H
#define VBUF_CTL_CHECK_TRAFFIC_H

#include "tools/check/fabric.h"
#include "util/config.h"

#include <mpi.h>

/* Both ends call this at once. If the test fails and `failure` is empty, it gets the reason. */
struct result traffic_test(struct vbuf_config config, MPI_Comm testers, int self, int partner,
                           char failure[REASON_SIZE]);

#endif
