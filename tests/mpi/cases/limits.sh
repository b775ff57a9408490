# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# Limits other than memlock, and Valgrind.

case_many_mates() {
    WRAPPER=(prlimit --nofile=40 --as=$((600 * 1000 * 1024)))
    healthy 24 limits cost_of_a_mate
    healthy 40 limits calls_at_once
}

case_short_of_address_space() {
    healthy 2 limits first_ring_is_mapped
    doomed 2 limits no_space_for_a_buffer
    said_once 'ulimit -v' 'rank 1 .* lost rank 0'
    SETTINGS=(--mca btl_vbuf_ring_size 1m)
    healthy 2 limits no_space_for_a_ring
}

case_no_descriptors() {
    with recovery_timeout=1
    doomed 2 limits no_descriptors
    said_once 'ulimit -n'
    ! grep -i memlock err || fail "it blames another limit"
}

case_no_thread() {
    BTLS=vbuf,tcp,self LINK=none WRAPPER=(env NO_THREAD_FOR_VBUF=1)
    launch 4 limits none traffic
    said_once 'ulimit -u' 'service thread'
    ! grep -i device err || fail "it blames a device"
}

case_other_user() {
    ((EUID == 0)) || exec sudo "$STAGE/case" "$NAME"
    PRIVILEGED=true
    healthy 2 limits other_user
}

# Open MPI's launcher code has errors of its own, so only those that name vbuf count.
case_valgrind() {
    WRAPPER=(valgrind --quiet --fair-sched=yes --trace-children=yes)
    run_checks 2 defined all
    ! grep -E '^==.*(vbuf|shm_|verbs_|service\.c)' err || fail "Valgrind blames vbuf"
}

case_few_connections() {
    with max_connections=4
    healthy 6 peers few_connections collectives
}
