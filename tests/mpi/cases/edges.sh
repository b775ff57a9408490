# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# The jobs of edges.c and gpu.c.

# Between hosts only: within one, osc/rdma uses the processor's atomics.
case_one_sided_edges() {
    TIME_LIMIT=90
    SETTINGS=(--mca osc_rdma_buffer_size 256)
    healthy 2 edges all
    SETTINGS=(--mca osc_rdma_acc_use_amo 0)
    healthy 2 edges window_of_one_int
}

case_regions_move() {
    healthy 2 onesided regions_move
}

case_short_of_descriptors() {
    healthy 2 edges short_of_descriptors
}

case_killed_with_child() {
    SETTINGS=(--enable-recovery)
    TIME_LIMIT=30
    launch 2 edges "$LINK" killed_with_child || true
    said 'rank 0 .* lost rank 1 .*ended'
}

case_made_up_gpu() {
    healthy 2 gpu all
}
