/* The host's monotonic clock. */
#ifndef VBUF_CLOCK_H
#define VBUF_CLOCK_H

#include <stdint.h>

uint64_t vbuf_clock_ns(void);
uint64_t vbuf_clock_us(void);
uint64_t vbuf_clock_ms(void);

#endif
