# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# MPI's point-to-point rules, what vbuf's PML adds to them, and the jobs that it leaves to ob1.

case_tagged() {
    SETTINGS=(--mca pml_base_warn_dep_cancel_send never) # the ob1 of Open MPI 6 would warn
    healthy 2 tagged_messages all failure_in_waitall
}

case_pml_tagged() {
    healthy 2 tagged_messages all failure_in_waitall truncation_of_large
}

case_tagged_sources() {
    healthy 4 tagged_messages many_sources beside_collectives separate_contexts intercommunicators
}

case_tagged_threads() {
    local checks=("$(by_link all completions)")
    [[ $PML == ob1 ]] || checks+=(failure_in_waitall)
    healthy 2 tagged_messages threads "${checks[@]}"
}

case_tagged_without_rings() {
    local checks=(every_mode mixed_sizes wildcards matched_probes cancel truncation)
    [[ $PML == ob1 ]] || checks+=(truncation_of_large)
    with max_rings=0 single_copy=0
    healthy 2 tagged_messages "${checks[@]}"
}

# ob1, which searches lists, is too slow for these.
case_pml_deep_queues() {
    healthy 2 tagged_messages deep_posted deep_unexpected
}

case_pml_floods() {
    if on_shm; then healthy 2 tagged_messages flood_of_large; fi
    with max_unexpected=1M
    healthy 2 tagged_messages flood_of_large flood_of_small past_the_bound mixed_sizes every_mode \
        own_queue
    if on_shm; then healthy 2 tagged_messages over_a_million; fi
}

remove_signals() {
    rm -rf "$SIGNALS"
}

# Of the case's folders, only the stage is seen by both hosts.
prepare_signals() {
    SIGNALS=$(mktemp -d -p "$(by_link "$SCRATCH" "$STAGE")")
    CLEAN_UP=remove_signals
    chmod 1777 "$SIGNALS" # a guest's root is not the owner, and the ranks have no capabilities
    SETTINGS=(-x "SIGNAL_FOLDER=$SIGNALS")
}

case_pml_overlap() {
    prepare_signals
    healthy 2 tagged_messages sender_computes receiver_computes
    on_shm || return 0
    rm "$SIGNALS"/*
    healthy 2 tagged_messages write_protected computing_rank_helps
    rm "$SIGNALS"/*
    with help_from=0
    healthy 2 tagged_messages computing_rank_is_left_alone
}

case_fortran() {
    [[ -x $STAGE/bin/fortran ]] ||
        fail "the stage was built without a working mpifort; install gfortran and libopenmpi-dev"
    with stats=1
    launch 2 fortran
    reported_traffic
}

case_pml_alone() {
    BTLS=''
    healthy 2 tagged_messages every_mode windows
    with stats=1
    launch 2 peers "$LINK" collectives
    reported_traffic
}

# vader or sm is still polled, since a window may go through it.
case_pml_rests_vader() {
    local other=sm
    ((OMPI_MAJOR > 4)) || other=vader
    BTLS=''
    with verbose=1
    SETTINGS+=(--mca "btl_${other}_latency" 0)
    run_checks 2 tagged_messages windows
    logged 0 "$other carries no messages, and is polled less often"
    BTLS=vbuf,$other,self
    run_checks 2 tagged_messages windows
    ! grep 'polled less often' err || fail "ob1's BTL for node mates is polled less often"
}

case_pml_accumulates() {
    healthy 2 tagged_messages long_accumulates freed_windows
    local limit
    for limit in as data; do
        WRAPPER=(prlimit "--$limit=$((1 << 40))")
        healthy 2 tagged_messages short_accumulates
    done
    WRAPPER=()
    SETTINGS+=(--mca osc_rdma_buffer_size 32768)
    healthy 2 tagged_messages short_accumulates
}

case_pml_allocated_windows() {
    healthy 2 tagged_messages allocated_windows
    ((OMPI_MAJOR < 5)) || return 0 # from then on, osc/sm is Open MPI's own choice
    healthy 4 tagged_messages allocated_parts_are_aligned unchecked_epochs polled_windows
    TIME_LIMIT=60
    healthy 34 tagged_messages epochs_of_many
}

case_pml_windows_by_messages() {
    healthy 2 callbacks all
    SETTINGS=(--mca osc pt2pt)
    healthy 2 tagged_messages accumulates_keep_order
}

# The user has chosen the BTLs, so vbuf's engine may not even start.
case_pml_over_tcp() {
    BTLS=tcp,self LINK=none MATCHER=ob1
    with stats=1
    run_checks 2 tagged_messages every_mode probes
    ! grep -E '^vbuf: +pml: +[1-9]' err || fail "vbuf's PML carried messages"
}

# left_to_ob1 PROGRAM CHECK...: ob1 carries the job, over vbuf's BTL.
left_to_ob1() {
    MATCHER=ob1
    with stats=1
    run_checks 2 "$@"
    reported_traffic
}

# As after scp -r, which follows links.
case_pml_copied_link() {
    cp -RL "$STAGE/components" .
    OMPI_MCA_opal_mca_base_component_path=$PWD/components:SYSTEM_DEFAULT
    MATCHER=ob1
    run_checks 2 tagged_messages probes
    said_once 'mca_pml_vbuf.so is a copy' 'symbolic link' 'ob1 carries the job'
}

# pml/monitoring reads started requests as ob1's.
case_pml_monitoring() {
    SETTINGS=(--mca pml_monitoring_enable 1)
    left_to_ob1 tagged_messages restarts probes
}

case_pml_ulfm() {
    ((OMPI_MAJOR >= 5)) || fail "it needs Open MPI 5 or later"
    SETTINGS=(--with-ft ulfm)
    left_to_ob1 tagged_messages every_mode probes
}

case_pml_made_up_gpu() {
    SETTINGS=(-x GPU_FROM_THE_START=1)
    left_to_ob1 gpu all
}
