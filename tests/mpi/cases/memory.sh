# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# The registration cache, and the budgets for pinned and shared memory.

case_remap() {
    healthy 2 remap cache_hits all read_only forks resize used_once
}

# Shared memory has no registrations to go stale, so only these checks of `remap` can fail there.
case_forks() {
    healthy 2 remap read_only forks
}

# Open MPI's hooks miss these three, which shows that the checks can see stale data.
case_remap_can_fail() {
    with cache=hooks
    doomed 2 remap remap_onto raw_unmap raw_discard
    (($(grep -c '^FAILED' out) == 3 && $(grep -c 'wrong data' out) >= 3)) ||
        fail "stale data went unnoticed"
}

# Enabling osc/ucx loads UCX, which silences Open MPI's memory hooks.
case_remap_with_ucx() {
    SETTINGS=(--mca osc 'ucx,sm,rdma')
    healthy 2 remap ucx_is_loaded all
}

case_remap_unwatched() {
    WRAPPER=("$STAGE/bin/forbid" userfaultfd)
    healthy 2 remap nothing_cached all
}

# The cure that vbufctl names where userfaultfd cannot serve.
case_hooks_instead_of_watching() {
    WRAPPER=("$STAGE/bin/forbid" userfaultfd)
    with cache=hooks
    healthy 2 remap cache_hits
}

case_memlock_8192() {
    WRAPPER=(prlimit --memlock=$((8192 * 1024)))
    healthy 4 memory pinned_per_peer all
}

case_memlock_1024() {
    WRAPPER=(prlimit --memlock=$((1024 * 1024)))
    run_checks 4 memory all
}

case_memlock_of_sender() {
    only_rank 0 prlimit --memlock=$((1024 * 1024))
    run_checks 4 memory all
}

case_memlock_of_receiver() {
    only_rank 1 prlimit --memlock=$((1024 * 1024))
    run_checks 4 memory all
}

case_memlock_too_low() {
    only_rank 1 prlimit --memlock=$((64 * 1024))
    BTLS=vbuf,tcp,self LINK=none
    run_checks 2 peers all
    said_once '64 ?KiB' need limits.conf systemd slurm
}

# The ranks have CAP_IPC_LOCK, and no other capability.
case_memlock_lifted() {
    PRIVILEGED=true
    WRAPPER=(prlimit --memlock=$((64 * 1024)) setpriv '--bounding-set=-all,+ipc_lock')
    healthy 2 remap cache_hits
}

# This driver holds even root to the limit, so the budget must too.
case_memlock_holds_root() {
    PRIVILEGED=true WRAPPER=(prlimit --memlock=$((1024 * 1024)))
    run_checks 4 memory all
}

case_window_unpinnable() {
    WRAPPER=(prlimit --memlock=$((1024 * 1024)))
    run_checks 2 onesided copied_window
}

case_budget() {
    with max_pinned=$((8 * 1024 * 1024)) max_rings=0
    healthy 2 memory eviction pool_shrinks
}

case_advice_on_memory() {
    with stats=1 "$(by_link max_shared=64k max_rings=0)"
    run_checks 2 queues many_messages
    said "advice: $(by_link 'shared memory ran short' 'busy peers had no ring')"
}

case_pinned_footprint() {
    healthy 6 memory pinned_per_peer
}

case_pool_shrinks() {
    with max_rings=0
    healthy 2 memory pool_shrinks
}

case_shared_footprint() {
    healthy 8 memory shared_per_rank
    healthy 80 memory shared_per_rank
}

# Starts this case again with a small /dev/shm and a network that no other job uses.
isolate() {
    if [[ -z ${ISOLATED:-} ]]; then
        ISOLATED=1 unshare --map-root-user --mount --net "$STAGE/case" "$NAME"
        exit
    fi
    ip link set lo up
    mount -t tmpfs -o size=64k tmpfs /dev/shm
    export TMPDIR=$SCRATCH
}

case_dev_shm_full() {
    isolate
    fallocate --length 64k /dev/shm/filler
    healthy 4 peers all
}

case_killed_job_leaves_nothing() {
    local left
    isolate
    doomed 4 peers all all_killed
    grep -q '^ok collectives' out || fail "the job died too early"
    left=$(ls -A /dev/shm && find "$SCRATCH" -name '*vbuf*' && sed -n /vbuf/p /proc/net/unix)
    [[ -z $left ]] || fail "left behind: $left"
}
