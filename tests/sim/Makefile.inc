# The simulated device stands in for libibverbs and librdmacm, so neither is linked.
check_PROGRAMS += tests/sim/sim
TESTS += tests/sim/sim
tests_sim_sim_SOURCES = \
	tests/sim/adapters.c tests/sim/idle_connections.c tests/sim/infiniband.c \
	tests/sim/buffers.c tests/sim/device/cm.c tests/sim/device/cm.h tests/sim/device/cm_kernel.c \
	tests/sim/device/completion_queue.c tests/sim/device/device.h tests/sim/device/devices.c \
	tests/sim/device/data_path.c tests/sim/device/events.c tests/sim/device/fabric.c \
	tests/sim/device/fabric.h tests/sim/device/memory.c tests/sim/device/queue_pair.c \
	tests/sim/device/posting_api.c tests/sim/distant_mates.c tests/sim/shared_pools.c \
	tests/sim/faults.c tests/sim/job.c tests/sim/job.h tests/sim/ledger.c tests/sim/main.c \
	tests/sim/networks.c tests/sim/node_mates.c tests/sim/queues.c tests/sim/relays.c \
	tests/sim/polled.c tests/sim/rings.c tests/sim/routes.c \
	tests/sim/random_jobs.c tests/sim/scale.c tests/sim/scenarios.h tests/sim/slow_calls.c \
	tests/sim/tagged.c tests/sim/tagged.h tests/sim/tagged_edges.c \
	tests/sim/tagged_floods.c tests/sim/tagged_job.h tests/sim/tagged_overlap.c tests/sim/threads.c \
	tests/sim/traffic.c tests/sim/transfers.c tests/sim/trials.c tests/sim/windows.c
tests_sim_sim_LDADD = libvbuf.la $(HWLOC_LIBS)
tests_sim_sim_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=vbuf_link_wake,--wrap=vbuf_clock_us,--wrap=vbuf_clock_ns \
	-Wl,--wrap=verbs_route_exists
