# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# Broken and untidy fabrics. All but the first case change the guests, and run only in the lab.

# mpirun is told to let the survivor live, so it is vbuf that has to end the wait.
case_peer_killed() {
    SETTINGS=(--enable-recovery)
    TIME_LIMIT=60
    with recovery_timeout=4 probe_timeout=2
    launch 2 peers "$LINK" collectives peer_killed || true
    grep -q '^ok collectives' out || fail "the job died too early"
    said 'rank 0' 'rank 1' 'ended'
}

repair_quietly() {
    fault repair || true
}

prepare_faults() {
    PRIVILEGED=true CLEAN_UP=repair_quietly TIME_LIMIT=400
    with probe_timeout=2
}

case_faults() {
    prepare_faults
    run_checks 2 faults stranger all
}

# A Soft-RoCE device of Linux 6.1 makes no new connection after its link has flapped, not even
# rping's. So there the job goes on over the other rail, and only siw shows a flapped rail in use.
case_link_flap() {
    prepare_faults
    if [[ -e /sys/class/infiniband/rxe0 ]]; then
        run_checks 2 faults one_link_flap
    else
        run_checks 2 faults link_flap
    fi
}

case_rail_lost() {
    prepare_faults
    with stats=1
    run_checks 2 faults rail_0_lost
    said 'advice: connections broke'
}

case_peer_stopped() {
    prepare_faults
    with recovery_timeout=4
    run_checks 2 faults stopped_peer
}

case_no_rail_returns() {
    prepare_faults
    with recovery_timeout=4
    TIME_LIMIT=60
    doomed 2 faults no_rail_returns
    said 'rank 0' 'rank 1' '\bn0\b' '\bn1\b' '(rxe|siw)[01]' recovery_timeout
}

case_rail_dead_from_start() {
    prepare_faults
    fault cut 0
    run_checks 2 peers first_contact all
}

# On iWARP the cut would take Open MPI's tcp with it.
case_rdma_never_connects() {
    prepare_faults
    BTLS=vbuf,tcp,self LINK=none TIME_LIMIT=50
    fault cut 0 1
    with links=verbs
    run_checks 2 peers all
    said 'no RDMA connection' 'such as TCP'
    (($(grep -c '^vbuf: ' err) == 2)) || fail "each of the two nodes has to say it once"
}

repair_and_remove_signals() {
    repair_quietly
    remove_signals
}

case_pml_relayed_answers() {
    prepare_faults
    prepare_signals
    CLEAN_UP=repair_and_remove_signals
    BTLS=vbuf,tcp,self LINK=none TIME_LIMIT=90
    fault cut 0 1
    with links=verbs
    run_checks 2 tagged_messages receiver_leaves
}

on_both_guests() {
    local node
    for node in 1 2; do
        ssh -n "n$((node - 1))" "${1//NODE/$node}"
    done
}

restore_ipv4() {
    on_both_guests 'ip addr del 2001:db8::NODE/64 dev eth2; ip addr add 198.51.100.NODE/24 dev eth2'
}

case_ipv6() {
    [[ -d /run/lab ]] || fail "it runs only in the lab"
    CLEAN_UP=restore_ipv4
    on_both_guests 'ip -4 addr flush dev eth2 && ip addr add 2001:db8::NODE/64 dev eth2 nodad'
    with if_exclude=eth1
    healthy 2 peers first_contact all
}

restore_devices() {
    ssh -n n1 "rdma link add ${DRIVER}0 type $DRIVER netdev eth1 &&
        rdma link add ${DRIVER}1 type $DRIVER netdev eth2 && chmod 666 /dev/infiniband/*"
}

case_node_without_device() {
    [[ -d /run/lab ]] || fail "it runs only in the lab"
    DRIVER=$(grep -oP 'DRIVER=\K\w+' /proc/cmdline)
    CLEAN_UP=restore_devices
    ssh -n n1 "rdma link delete ${DRIVER}0 && rdma link delete ${DRIVER}1"
    BTLS=vbuf,tcp,self LINK=none TIME_LIMIT=60
    run_checks 2 peers all
}
