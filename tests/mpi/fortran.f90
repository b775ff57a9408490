! Fortran's handles and statuses, which Open MPI translates from the PML's. Two ranks.
program fortran
    use mpi
    implicit none
    integer, parameter :: lengths(4) = [0, 2, 1000, 80000], rounds = 3
    integer, allocatable, asynchronous :: sent(:), received(:)
    integer :: rank, peer, error, i, status(MPI_STATUS_SIZE)

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    peer = ieor(rank, 1)
    allocate (sent(maxval(lengths)), received(maxval(lengths) + 1))
    do i = 1, size(lengths)
        call nonblocking(lengths(i))
        call persistent(lengths(i))
        call matched_probe(lengths(i))
    end do
    call cancelled()
    call MPI_Finalize(error)

contains

    subroutine require(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        if (holds) return
        print '(a, i0, 2a)', 'rank ', rank, ': wrong ', what
        call MPI_Abort(MPI_COMM_WORLD, 1, error)
    end subroutine

    subroutine prepare(seed)
        integer, intent(in) :: seed
        integer :: n
        sent(:) = [(100 * n + 2 * seed + rank, n = 1, size(sent))]
        received(:) = -1
    end subroutine

    subroutine verify_message(length, tag, seed)
        integer, intent(in) :: length, tag, seed
        integer :: n, count
        call MPI_Get_count(status, MPI_INTEGER, count, error)
        call require(status(MPI_SOURCE) == peer .and. status(MPI_TAG) == tag, 'source or tag')
        call require(count == length, 'count')
        call require(all(received(:length) == [(100 * n + 2 * seed + peer, n = 1, length)]), 'data')
        call require(all(received(length + 1:) == -1), 'data after the message')
    end subroutine

    ! A request that is used again must not keep its former handle's index.
    subroutine nonblocking(length)
        integer, intent(in) :: length
        integer :: requests(2), statuses(MPI_STATUS_SIZE, 2), round
        do round = 1, rounds
            call prepare(round)
            call MPI_Irecv(received, length + 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, &
                           MPI_COMM_WORLD, requests(1), error)
            call MPI_Isend(sent, length, MPI_INTEGER, peer, 1, MPI_COMM_WORLD, requests(2), error)
            call MPI_Waitall(2, requests, statuses, error)
            call require(all(requests == MPI_REQUEST_NULL), 'handles')
            status = statuses(:, 1)
            call verify_message(length, 1, round)
        end do
    end subroutine

    subroutine persistent(length)
        integer, intent(in) :: length
        integer :: requests(2), round
        call MPI_Recv_init(received, length, MPI_INTEGER, peer, 2, MPI_COMM_WORLD, requests(1), &
                           error)
        call MPI_Ssend_init(sent, length, MPI_INTEGER, peer, 2, MPI_COMM_WORLD, requests(2), error)
        do round = 1, rounds
            call prepare(round)
            call MPI_Startall(2, requests, error)
            call MPI_Wait(requests(1), status, error)
            call MPI_Wait(requests(2), MPI_STATUS_IGNORE, error)
            call verify_message(length, 2, round)
        end do
        call MPI_Request_free(requests(1), error)
        call MPI_Request_free(requests(2), error)
    end subroutine

    subroutine matched_probe(length)
        integer, intent(in) :: length
        integer :: request, message
        call prepare(0)
        call MPI_Isend(sent, length, MPI_INTEGER, peer, 3, MPI_COMM_WORLD, request, error)
        call MPI_Mprobe(peer, MPI_ANY_TAG, MPI_COMM_WORLD, message, status, error)
        call MPI_Mrecv(received, length, MPI_INTEGER, message, status, error)
        call MPI_Wait(request, MPI_STATUS_IGNORE, error)
        call verify_message(length, 3, 0)
    end subroutine

    subroutine cancelled()
        integer :: request
        logical :: flag
        call MPI_Irecv(received, 1, MPI_INTEGER, peer, 4, MPI_COMM_WORLD, request, error)
        call MPI_Cancel(request, error)
        call MPI_Wait(request, status, error)
        call MPI_Test_cancelled(status, flag, error)
        call require(flag, 'status of a cancelled receive')
    end subroutine
end program
