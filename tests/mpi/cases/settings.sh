# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# The component as Open MPI and its users see it: symbols, parameters and other BTLs.

COMPONENT=$STAGE/components/mca_btl_vbuf.so

case_linkage() {
    nm --dynamic --defined-only --format=just-symbols "$COMPONENT" | tee symbols
    [[ $(xargs <symbols) == 'mca_btl_vbuf_component mca_pml_vbuf_component' ]] ||
        fail "it must export the two components alone"
    readelf --dynamic "$COMPONENT" | grep NEEDED | tee libraries
    grep -q libibverbs libraries || fail "it does not link libibverbs"
    ! grep -E 'libuc[mpst]|libfabric' libraries || fail "it links another transport"
}

case_parameters_explained() {
    local name
    ompi_info --parsable --param btl vbuf --level 9 >info
    for name in links if_include if_exclude eager_limit max_send_size max_pinned max_shared \
        ring_size max_rings cache single_copy recovery_timeout probe_timeout service_level \
        traffic_class ack_timeout retry_count fallback stats max_unexpected \
        $(sed -n 's/^mca:btl:vbuf:param:btl_vbuf_\([a-z0-9_]*\):value:.*/\1/p' info); do
        grep -qE "^mca:btl:vbuf:param:btl_vbuf_$name:help:.{20}" info ||
            fail "btl_vbuf_$name is not explained"
    done
}

# refused NAME=VALUE ALLOWED: one message gives the value and what is allowed, and tcp takes over.
refused() {
    SETTINGS=() BTLS=vbuf,tcp,self LINK=none
    with "$1"
    launch 2 peers none collectives
    said_once "btl_vbuf_${1%%=*}" "${1#*=}" "$2"
}

case_bad_parameters() {
    refused links=pigeon 'shm.*verbs'
    refused cache=sometimes 'auto.*hooks.*off'
    refused fallback=maybe 'allow.*error'
    refused max_pinned=lots '[0-9]'
    refused eager_limit=7 '[0-9]{2}'
    refused retry_count=99 '\b[67]\b'
    refused service_level=16 '\b15\b'
    refused recovery_timeout=-5 '\b[01]\b'
    refused if_include=192.0.2.0/99 '[0-9]/16'
}

case_untidy_parameters() {
    with 'links= SHM , Verbs' max_pinned=1GiB max_shared=8M ring_size=128K eager_limit=16k cache=Auto
    healthy 2 messages quiet_peer busy_peer zero_copy every_size
}

case_only_when_named() {
    ob1_only
    BTLS=^openib,uct,ofi LINK=none
    healthy 2 peers all
}

# As on a site that has enabled it. Open MPI's own shared memory is then there too, but second.
case_kept_by_exclusion_list() {
    BTLS=^openib,uct,ofi
    with enabled=1
    healthy 4 peers all
    healthy 2 messages zero_copy
    healthy 2 onesided created dynamic one_word
}

case_no_link_falls_back() {
    BTLS=vbuf,tcp,self LINK=none
    with links=verbs if_include=no_such_device
    run_checks 2 peers all
}

case_no_link_is_an_error() {
    BTLS=vbuf,tcp,self LINK=none
    with links=verbs if_include=no_such_device fallback=error
    doomed 2 peers all
    said btl_vbuf_fallback 'RDMA device|if_include'
}

case_beside_tcp() {
    BTLS=vbuf,tcp,self
    healthy 2 peers all
}

# Open MPI's own shared memory outranks vbuf, which then serves the other nodes only. vbuf's
# PML does not go by that ranking.
case_beside_vader() {
    BTLS=vbuf,sm,self
    ((OMPI_MAJOR > 4)) || BTLS=vbuf,vader,self
    if on_shm && [[ $PML == ob1 ]]; then LINK=none; fi
    healthy 4 peers all
}

case_rank_without_vbuf() {
    BTLS=vbuf,tcp,self LINK=none TIME_LIMIT=60
    only_rank 1 env OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self \
        OMPI_MCA_opal_mca_base_component_path=SYSTEM_DEFAULT
    run_checks 2 peers all
    on_shm || said_once 'rank 0 .* cannot reach rank 1' 'not installed'
}

case_other_wire_version() {
    BTLS=vbuf,tcp,self LINK=none TIME_LIMIT=60
    only_rank 1 env "OMPI_MCA_opal_mca_base_component_path=$STAGE/newer:SYSTEM_DEFAULT"
    run_checks 2 peers all
    said 'wire version (999 and ours has [0-9]+|[0-9]+ and ours has 999)'
}

case_user_namespaces() {
    WRAPPER=(unshare --map-current-user)
    healthy 2 messages copied all
    healthy 2 onesided copied_window
}

case_attach_forbidden() {
    WRAPPER=("$STAGE/bin/forbid" process_vm_readv "$STAGE/bin/forbid" process_vm_writev)
    healthy 2 messages copied
    with stats=1
    launch 2 messages "$LINK" copied
    said 'advice: cross-memory attach is forbidden'
}

# Advice comes where a figure calls for it, and not for what the user has chosen.
case_advice() {
    with stats=1 single_copy=0 cache=off
    launch 2 peers "$LINK" all
    reported_traffic
    ! grep advice err || fail "there was nothing to advise on"
    on_shm && return
    SETTINGS=() WRAPPER=(prlimit --memlock=$((1024 * 1024)))
    with stats=1
    launch 2 memory "$LINK" large_all_to_all
    said 'advice: pinned memory ran short'
    WRAPPER=("$STAGE/bin/forbid" userfaultfd)
    launch 2 peers "$LINK" collectives
    said 'advice: memory that cannot be watched'
}

case_single_copy_off() {
    with single_copy=0
    healthy 2 messages copied
}

case_containers() {
    # shellcheck disable=SC2016 # the rank's shell expands it
    WRAPPER=(unshare --map-current-user --keep-caps --pid --fork --ipc --mount-proc
        sh -c 'mount -t tmpfs tmpfs /dev/shm && exec "$@"' sh)
    healthy 4 peers first_contact all
    healthy 2 messages copied mixed_burst
}

# The stage of another version holds a copy of the component that was built for Open MPI 4.
case_wrong_open_mpi() {
    ob1_only
    export OMPI_MCA_opal_mca_base_component_path=$STAGE/foreign:SYSTEM_DEFAULT
    BTLS=vbuf,tcp,self LINK=none
    launch 2 peers none all || (($? < 128)) || fail "the job crashed"
    # Where the libraries' names differ, Open MPI's loader refuses it before vbuf can.
    grep -E '^vbuf: .*built for|unable to open mca_btl_vbuf' err || fail "nothing was said"
}

# Each line has the time, the rank and the host.
logged() {
    said "^vbuf: [0-9:.]{15}Z rank $1 on [^ ]+: $2"
}

# What a hardware report shows of a job, whether or not anything fails.
case_logged_job() {
    with verbose=40 stats=1
    run_checks 2 peers collectives
    reported_traffic
}

case_log() {
    with verbose=1
    launch 2 peers "$LINK" collectives
    logged 1 "$LINK has a budget of [0-9]+ KiB"
    on_shm || logged 0 '[a-z0-9_]+:1 is rail 0'
    ! grep -- '->' err || fail "level 1 shows peers"

    SETTINGS=(--mca btl_base_verbose 20)
    launch 2 messages "$LINK" busy_peer
    logged 0 "rank 1 over $LINK: (connecting|accepting) -> connected"
    logged 1 "rank 0 over $LINK: .* -> closed"
    ! grep 'a ring' err || fail "level 20 shows rings"

    with verbose=40
    launch 2 messages "$LINK" busy_peer
    logged 1 'rank 0 is granted a ring of 256 KiB'
    on_shm || logged 0 'rank 1: queue pair [0-9]+ on .* for messages: open'
}
