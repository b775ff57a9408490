/* Which receive gets which message. */
#include "tagged.h"

#include <stdlib.h>

enum { LAST_TAG = 200000 };

/* The same on all ranks. */
static int draw(uint64_t *state, int choices)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (int)((*state >> 33) % choices);
}

/* Messages do not overtake, so all before this one have arrived too. */
static void wait_for_arrival(void)
{
    if (is_sender())
        send_message(WORLD, peer, LAST_TAG, 0, 0);
    else
        receive_message(WORLD, peer, LAST_TAG, 0, 0);
}

/* One tag serves all. A third of the receives are posted early, and the rest chase the sender. */
void mixed_sizes(void)
{
    int count = scaled(600, 42), early = count / 3;
    size_t *sizes = allocate(count * sizeof *sizes);
    struct pending *pending = allocate(count * sizeof *pending);
    uint64_t state = 1, bytes = 0;
    for (int i = 0; i < count; i++) {
        sizes[i] = kinds[draw(&state, KINDS)];
        bytes += sizes[i];
    }
    for (int i = 0; !is_sender() && i < early; i++)
        pending[i] = post_receive(WORLD, peer, 0, kinds[KINDS - 1]);
    MPI_Barrier(WORLD);
    for (int i = 0; is_sender() && i < count; i++)
        pending[i] = post_send(WORLD, peer, 0, sizes[i], i);
    for (int i = 0; i < count; i++)
        if (is_sender())
            finish_send(&pending[i]);
        else if (i < early)
            finish_receive(&pending[i], peer, 0, sizes[i], i);
        else
            receive_message(WORLD, peer, 0, sizes[i], i);
    expect_carried(bytes);
    free(sizes);
    free(pending);
}

enum { PLANNED = 48, TAGS = 5, CAPACITY = 70000 };

struct plan {
    struct {
        int tag;
        size_t size;
    } messages[PLANNED];
    struct {
        int source, tag, message;
    } receives[PLANNED];
};

/*
 * By the standard, each receive in turn gets the earliest message left that it matches. With one
 * sender that holds however posting and arrival interleave.
 */
static struct plan make_plan(uint64_t state)
{
    struct plan plan;
    bool taken[PLANNED] = {0};
    for (int i = 0; i < PLANNED; i++) {
        plan.messages[i].tag = draw(&state, TAGS);
        plan.messages[i].size = draw(&state, 4) ? 8 : kinds[draw(&state, KINDS - 1)];
    }
    for (int i = 0; i < PLANNED; i++) {
        int some = draw(&state, PLANNED), first = 0;
        while (taken[some])
            some = (some + 1) % PLANNED;
        int tag = draw(&state, 4) ? plan.messages[some].tag : MPI_ANY_TAG;
        while (taken[first] || (tag != MPI_ANY_TAG && plan.messages[first].tag != tag))
            first++;
        taken[first] = true;
        plan.receives[i].source = draw(&state, 3) ? peer : MPI_ANY_SOURCE;
        plan.receives[i].tag = tag;
        plan.receives[i].message = first;
    }
    return plan;
}

static void follow_plan(const struct plan *plan, int early, MPI_Comm comm)
{
    struct pending pending[PLANNED];
    if (is_sender()) {
        MPI_Barrier(WORLD);
        for (int i = 0; i < PLANNED; i++)
            pending[i] = post_send(comm, peer, plan->messages[i].tag, plan->messages[i].size, i);
        wait_for_arrival();
        for (int i = 0; i < PLANNED; i++)
            finish_send(&pending[i]);
        return;
    }
    for (int i = 0; i <= PLANNED; i++) {
        if (i == early) {
            MPI_Barrier(WORLD);
            wait_for_arrival();
        }
        if (i < PLANNED)
            pending[i] =
                post_receive(comm, plan->receives[i].source, plan->receives[i].tag, CAPACITY);
    }
    for (int i = 0; i < PLANNED; i++) {
        int message = plan->receives[i].message;
        finish_receive(&pending[i], peer, plan->messages[message].tag, plan->messages[message].size,
                       message);
    }
}

void wildcards(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int round = 0; round < scaled(100, 5); round++) {
        struct plan plan = make_plan(round);
        follow_plan(&plan, round % 5 * PLANNED / 4, comm);
    }
    MPI_Comm_free(&comm);
}

/* All ranks send to all, themselves too. Each source's messages must keep their order. */
void many_sources(void)
{
    int each = scaled(4, 1) * KINDS, total = each * ranks;
    int *next = allocate(ranks * sizeof *next);
    struct pending *sends = allocate(total * sizeof *sends);
    for (int i = 0; i < total; i++)
        sends[i] =
            post_send(WORLD, i % ranks, i / ranks, kinds[i / ranks % KINDS], rank + i / ranks);
    for (int i = 0; i < total; i++) {
        int named = i % ranks, source = i % 3 == 0 && next[named] < each ? named : MPI_ANY_SOURCE;
        struct buffer buffer = incoming(kinds[KINDS - 1]);
        MPI_Status status;
        MPI_Recv(buffer.bytes, buffer.size, MPI_BYTE, source, MPI_ANY_TAG, WORLD, &status);
        if (source == MPI_ANY_SOURCE)
            source = status.MPI_SOURCE;
        REQUIRE(source >= 0 && source < ranks);
        int number = next[source]++;
        expect_status(&status, source, number, kinds[number % KINDS]);
        expect_message(buffer, kinds[number % KINDS], source + number);
    }
    for (int i = 0; i < total; i++)
        finish_send(&sends[i]);
    free(next);
    free(sends);
}

/* Collectives send on the same communicator, with negative tags that no wildcard may see. */
void beside_collectives(void)
{
    for (int round = 0; round < scaled(4, 1) * KINDS; round++) {
        size_t size = kinds[round % KINDS];
        struct buffer shared = rank == 0 ? outgoing(size, round) : incoming(size);
        struct pending receive = post_receive(WORLD, MPI_ANY_SOURCE, MPI_ANY_TAG, size);
        MPI_Request collectives[3];
        int sum = rank + round;
        MPI_Ibcast(shared.bytes, shared.size, MPI_BYTE, 0, WORLD, &collectives[0]);
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &collectives[1]);
        send_message(WORLD, peer, round, size, rank);
        finish_receive(&receive, peer, round, size, peer);

        /* The odd ranks' part of the barrier waits unexpected while the even ranks probe. */
        if (is_sender()) {
            receive_message(WORLD, peer, LAST_TAG, 0, 0);
            expect_no_message(WORLD, MPI_ANY_SOURCE, MPI_ANY_TAG);
            expect_no_message(WORLD, peer, MPI_ANY_TAG);
        }
        MPI_Ibarrier(WORLD, &collectives[2]);
        if (!is_sender())
            send_message(WORLD, peer, LAST_TAG, 0, 0);
        MPI_Waitall(COUNT(collectives), collectives, MPI_STATUSES_IGNORE);
        EXPECT(sum == ranks * round + ranks * (ranks - 1) / 2, "the sum is %d", sum);
        expect_message(shared, size, round);
    }
}

/* Tags that differ in one high bit only, received against the order of sending. */
void largest_tag(void)
{
    int *bound, found, tags[32], count = 0;
    struct pending sends[COUNT(tags)];
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &found);
    REQUIRE(found && *bound >= LAST_TAG);
    tags[count++] = *bound;
    for (int bit = 0; bit < 31 && *bound >> bit; bit++)
        tags[count++] = *bound & ~(1 << bit);
    for (int i = 0; i < count; i++)
        sends[i] = post_send(WORLD, peer, tags[i], kinds[(i + 1) % (KINDS - 1)], i);
    for (int i = count - 1; i >= 0; i--)
        receive_message(WORLD, peer, tags[i], kinds[(i + 1) % (KINDS - 1)], i);
    for (int i = 0; i < count; i++)
        finish_send(&sends[i]);
}

static void posted_in_reverse(int depth)
{
    struct pending *receives = allocate(depth * sizeof *receives);
    for (int tag = 0; !is_sender() && tag < depth; tag++)
        receives[tag] = post_receive(WORLD, peer, tag, 8);
    MPI_Barrier(WORLD);
    for (int tag = depth - 1; tag >= 0; tag--)
        if (is_sender())
            send_message(WORLD, peer, tag, 8, tag);
        else
            finish_receive(&receives[tag], peer, tag, 8, tag);
    expect_carried(8 * depth);
    free(receives);
}

static void unexpected_in_reverse(int depth)
{
    struct pending *sends = allocate(depth * sizeof *sends);
    for (int tag = 0; is_sender() && tag < depth; tag++)
        sends[tag] = post_send(WORLD, peer, tag, 8, tag);
    wait_for_arrival();
    for (int tag = depth - 1; tag >= 0; tag--)
        if (is_sender())
            finish_send(&sends[tag]);
        else
            receive_message(WORLD, peer, tag, 8, tag);
    EXPECT(!pml_is("vbuf") || is_sender() || counter("tagged_unexpected") >= (uint64_t)depth,
           "%lu of %d messages count as unexpected", counter("tagged_unexpected"), depth);
    expect_carried(8 * depth);
    free(sends);
}

void reversed(void)
{
    posted_in_reverse(scaled(2000, 200));
    unexpected_in_reverse(scaled(2000, 200));
}

void deep_posted(void)
{
    posted_in_reverse(100000);
}

void deep_unexpected(void)
{
    MPI_Barrier(WORLD); /* so that the receiver is counting by now */
    unexpected_in_reverse(100000);
}
