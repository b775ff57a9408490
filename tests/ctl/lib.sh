# shellcheck shell=bash
# What vbufctl's test scripts share. A test is a function named test_NAME that stops at its
# first failing command.

HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/setup.sh
source "$HERE/../../scripts/setup.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

run_and_report() {
    mkdir "$WORK/$1"
    # Not as the condition of an if, where bash would ignore set -e.
    (
        set -eE -o pipefail
        trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR
        cd "$WORK/$1"
        run_test "$1"
    ) >"$WORK/$1.log" 2>&1
    # shellcheck disable=SC2181
    if (($? == 0)); then
        echo "ok $1"
        touch "$WORK/$1.passed"
    else
        printf 'FAILED %s\n%s\n' "$1" "$(tail -n 40 "$WORK/$1.log" | sed 's/\x0//g; s/^/    /')"
    fi
}

# run_tests [NAME...]: all by default, each by the caller's run_test in an empty folder under $WORK,
# and $AT_ONCE of them at a time.
run_tests() {
    local name started=0 names=("$@")
    (($#)) || mapfile -t names < <(compgen -A function test_ | cut -c6-)
    for name in "${names[@]}"; do
        ((started++ < ${AT_ONCE:-1})) || wait -n
        run_and_report "$name" &
    done
    wait
    for name in "${names[@]}"; do [[ -e $WORK/$name.passed ]] || return; done
}

# exits STATUS COMMAND...: leaves both output streams in the file "out".
exits() {
    local status=0
    "${@:2}" >out 2>&1 || status=$?
    cat out
    ((status == $1))
}

# exits_badly COMMAND...: as exits, with any failure but a time limit's.
exits_badly() {
    local status=0
    "$@" >out 2>&1 || status=$?
    cat out
    ((status != 0 && status != 124))
}

says() { grep -qE -- "$1" out; }
lacks() { ! grep -qE -- "$1" out; }
# json_has FILTER: of the JSON document in "out".
json_has() { grep '^{' out | jq -e "$1" >/dev/null; }

# eventually COMMAND...: within 60 seconds.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return
        sleep 0.2
    done
}

# plain_mpirun ARGUMENT...: two ranks, with no parameter that chooses a transport.
plain_mpirun() { timeout 60 mpirun --oversubscribe -np 2 "$@"; }
vbuf_carries() { exits 0 "$@" && says '^vbuf carried [1-9]'; }
# These two tell from the report which PML has used vbuf.
pml_carries() { OMPI_MCA_btl_vbuf_stats=1 vbuf_carries "$@" && says '^vbuf: +pml: [1-9]'; }
btl_carries() { OMPI_MCA_btl_vbuf_stats=1 vbuf_carries "$@" && lacks '^vbuf: +pml: [1-9]'; }
vbuf_carries_nothing() { exits 0 "$@" && says '^vbuf carried 0 '; }
