# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# Messages by every route, and the rest of MPI.

case_messages() {
    healthy 2 messages quiet_peer busy_peer zero_copy all early_finalize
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

# osc/pt2pt, which Open MPI 5 no longer has, turns one-sided operations into messages.
case_one_sided_by_messages() {
    SETTINGS=(--mca osc pt2pt)
    healthy 2 onesided by_messages
}

case_threads() {
    healthy "$(by_link 4 2)" threads all
}

# no_growth CHECK: Open MPI keeps memory for each job that it has met, so tcp gives what to expect.
no_growth() {
    local over_tcp
    with links="$LINK"
    BTLS=tcp,self launch 2 dynamic none "$1"
    over_tcp=$(grep -oP 'growth in KiB: \K-?\d+' out)
    healthy 2 dynamic "$1"
    (($(grep -oP 'growth in KiB: \K-?\d+' out) <= over_tcp + 1024)) || fail "vbuf leaks memory"
}

case_spawn() {
    no_growth "$(by_link spawn_50_times spawn_3_times)"
}

case_connect() {
    no_growth connect_50_times
}

case_spawn_50_times() {
    TIME_LIMIT=900
    no_growth spawn_50_times
}

# Open MPI 5 leaks descriptors of its own with every session, so tcp gives the number to expect.
case_sessions() {
    local over_tcp
    BTLS=tcp,self launch 2 sessions "$(by_link 20 3)"
    over_tcp=$(grep -oP 'leaked: \K\d+' out)
    with stats=1
    launch 2 sessions "$(by_link 20 3)"
    reported_traffic
    (($(grep -oP 'leaked: \K\d+' out) <= over_tcp)) || fail "vbuf leaks descriptors"
}

case_mixed_links() {
    LINK=mixed
    healthy 4 peers first_contact all
}

case_mixed_one_sided() {
    LINK=mixed
    healthy 4 onesided created allocated dynamic regions_change shared one_word
}
