/*
 * The service thread. It connects, reconnects and keeps time, and while the program computes it
 * stands in for it: it acknowledges, replays and serves one-sided requests. It runs no callback.
 */
#ifndef VBUF_SERVICE_H
#define VBUF_SERVICE_H

#include "engine/context.h"

bool vbuf_service_prepare(struct vbuf_context *context);
bool vbuf_service_start(struct vbuf_context *context);
void vbuf_service_stop(struct vbuf_context *context);

#endif
