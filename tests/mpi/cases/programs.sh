# shellcheck shell=bash disable=SC2034 # ../case reads the variables
# Programs that others wrote, from Debian's packages. vbuf's statistics show who carried the data.

SCALAPACK_TESTS=/usr/lib/$HOSTTYPE-linux-gnu/scalapack/openmpi-tests

case_hpcc() {
    # Lines 6 and 8 are the matrix and block sizes, and lines 11 and 12 the process grid.
    sed -e "6s/^[0-9]*/$(by_link 500 100)/" -e '8s/^[0-9]*/40/' -e '11s/^2/1/' \
        /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
    with stats=1
    TIME_LIMIT=400
    launch 2 hpcc
    grep -x Success=1 hpccoutf.txt || fail "HPCC reports no success: $(grep -i fail hpccoutf.txt)"
    reported_traffic
}

case_netpipe() {
    with stats=1
    launch 2 NPopenmpi -i -n "$(by_link 20 2)" -u "$(by_link 8388608 1048576)" -o /dev/null
    (($(cat out err | grep -c 'Integrity check passed') >= 30)) || fail "too few sizes passed"
    ! grep -i 'check failed' out err || fail "NetPIPE saw wrong data"
    reported_traffic
}

# The tester ends by calling abort on purpose, so neither its status nor statistics say anything;
# with no other BTL loaded, only vbuf can have carried its data.
blacs_tester() {
    cp "$SCALAPACK_TESTS"/BLACS/*.dat .
    TIME_LIMIT=$(by_link 180 1500)
    launch 4 "$SCALAPACK_TESTS/$1" || true
    grep -q 'The final auxiliary test is for BLACS_ABORT' out || fail "the tester ended early"
    ! grep -E 'FAILED ' out | grep -vE ' 0 FAILED' || fail "the tester reports failures"
    (($(grep -cE 'TESTS: +PASSED ALL| 0 FAILED' out) >= 22)) || fail "too few groups passed"
}

case_blacs_c() {
    blacs_tester xCbtest
}

case_blacs_fortran() {
    blacs_tester xFbtest
}

case_scalapack_lu() {
    cp "$SCALAPACK_TESTS/LU.dat" .
    with stats=1
    TIME_LIMIT=$(by_link 180 1500)
    launch 4 "$SCALAPACK_TESTS/xdlu"
    grep -E '^ +[1-9][0-9]* tests completed and passed' out || fail "no test passed"
    grep -E '^ +0 tests completed and failed' out || fail "xdlu reports failures"
    reported_traffic
}
