# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# Messages by every route, and the rest of MPI.

case_messages() {
    if [[ $PML == ob1 || $LINK != shm ]]; then
        healthy 2 messages quiet_peer busy_peer zero_copy all early_finalize
        return
    fi
    healthy 2 messages quiet_peer busy_peer all early_finalize
    with stream_limit=0 # on some processors fresh messages would take the ring
    healthy 2 messages zero_copy
}

case_no_rings() {
    with max_rings=0
    healthy 2 messages no_rings all early_finalize
}

case_queues() {
    if ! on_shm; then
        healthy 2 queues all
        return
    fi
    healthy 2 queues all few_calls flood_keeps_order
    with max_rings=0 single_copy=0
    healthy 2 queues absent_sender absent_receiver flood_in_callbacks
}

case_finalize_unconnected() {
    healthy 2 messages early_finalize
}

case_beyond_4_gib() {
    TIME_LIMIT=$(by_link 180 1500)
    on_shm || with max_pinned=4900M # the default is half of a guest's memory; a buffer gets 7/8
    healthy 2 messages beyond_4_gib
}

case_first_contact() {
    healthy "$(by_link 24 6)" peers first_contact all
}

case_all_to_all_first() {
    healthy "$(by_link 24 6)" peers all_to_all
}

case_one_sided() {
    healthy "$(by_link 4 2)" onesided all
}

case_locked_accumulates() {
    healthy 2 accumulates all
    healthy 2 accumulates owner_beside_thread
}

# Only for the lab's guests with one processor, where Soft-RoCE's atomics are coherent.
case_adapter_atomics() {
    SETTINGS=(-x "LD_PRELOAD=$(dirname "$(command -v onesided)")/coherent.so"
        --mca btl_vbuf_adapter_atomics 1 -x EXPECT_ADAPTER_ATOMICS=1)
    healthy 2 onesided created dynamic one_word
}

# osc/pt2pt, which Open MPI 5 no longer has, turns one-sided operations into messages.
case_one_sided_by_messages() {
    SETTINGS=(--mca osc pt2pt)
    healthy 2 onesided by_messages
}

case_threads() {
    healthy "$(by_link 4 2)" threads all
}

# over_tcp RANKS PROGRAM ARGUMENT...: for a figure to compare with. Open MPI's tcp now and then
# hangs in these jobs with vbuf not loaded, so it gets three tries.
over_tcp() {
    local try
    for try in 1 2 3; do
        (PML=ob1 MATCHER='' BTLS=tcp,self TIME_LIMIT=$((TIME_LIMIT / 5)) && launch "$@") && return
        echo "try $try over tcp has failed"
    done
    fail "Open MPI cannot run this job over tcp"
}

# no_growth CHECK: Open MPI keeps memory for each job that it has met, so tcp gives what to expect.
no_growth() {
    local usual
    with links="$LINK"
    over_tcp 2 dynamic none "$1"
    usual=$(grep -oP 'growth in KiB: \K-?\d+' out)
    healthy 2 dynamic "$1"
    (($(grep -oP 'growth in KiB: \K-?\d+' out) <= usual + 1024)) || fail "vbuf leaks memory"
}

# Open MPI 4's launcher may close a finished child's socket while libevent still watches it. With
# epoll, it then never hears the next child that gets the same descriptor. poll reports the close.
launchers_without_epoll() {
    ((OMPI_MAJOR < 5)) || return 0
    export EVENT_NOEPOLL=1
    export OMPI_MCA_orte_launch_agent='env EVENT_NOEPOLL=1 orted'
}

case_spawn() {
    launchers_without_epoll
    no_growth spawn_3_times
}

case_connect() {
    no_growth connect_50_times
}

case_spawn_50_times() {
    TIME_LIMIT=$(by_link 300 1500)
    launchers_without_epoll
    no_growth spawn_50_times
}

case_former_peer_aborts() {
    ompi-server --no-daemonize --report-uri server.uri &
    CLEAN_UP="kill $!"
    until [[ -s server.uri ]]; do sleep 0.05; done
    SETTINGS=(--ompi-server "file:$PWD/server.uri")
    mkdir client
    (cd client && ln -s ../port . && doomed 1 dynamic aborting_client) &
    run_checks 1 dynamic server
    wait $!
    said_once 'lost rank 0' 'this job goes on'
}

# Open MPI 5 leaks descriptors of its own with every session, so tcp gives the number to expect.
case_sessions() {
    local usual
    over_tcp 2 sessions "$(by_link 20 3)"
    usual=$(grep -oP 'leaked: \K\d+' out)
    with stats=1
    MATCHER=ob1
    launch 2 sessions "$(by_link 20 3)"
    reported_traffic
    (($(grep -oP 'leaked: \K\d+' out) <= usual)) || fail "vbuf leaks descriptors"
}

case_pml_session_after_world() {
    with stats=1
    launch 2 sessions 2 world
    MATCHER=either
    reported_traffic
}

case_mixed_links() {
    LINK=mixed
    healthy 4 peers first_contact all
}

case_mixed_one_sided() {
    LINK=mixed
    healthy 4 onesided created allocated dynamic regions_change shared one_word
}
