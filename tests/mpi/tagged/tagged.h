/*
 * MPI's point-to-point rules, for any even number of ranks. In each pair the even rank sends,
 * unless a check says otherwise. No check relies on a standard send being buffered.
 */
#ifndef VBUF_TESTS_TAGGED_H
#define VBUF_TESTS_TAGGED_H

#include "../check.h"

#define WORLD MPI_COMM_WORLD
/* Open MPI 5 has them, but still calls itself MPI 3.1. */
#define HAS_PARTITIONS (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)

enum { EAGER_EDGE = 32896, UNTOUCHED = 0xa5 };

/* One size for each way that a message can take. */
enum { EAGER_KINDS = 5, KINDS = 7 };
extern const size_t kinds[KINDS];

bool is_sender(void);
/* Between hosts the lab is a hundred times slower. */
int scaled(int on_shm, int on_verbs);

/* A message's bytes derive from its seed. Its buffer has a fence on either side. */
struct buffer {
    char *bytes;
    int size;
};
struct buffer outgoing(size_t size, uint64_t seed);
struct buffer incoming(size_t capacity);
/* Checks the fences, then spoils the bytes, so that a send which still needs them shows. */
void release(struct buffer buffer);

void expect_untouched(const char *bytes, size_t size);
void expect_status(const MPI_Status *status, int source, int tag, size_t size);
/* The buffer holds this message and nothing else. It is released. */
void expect_message(struct buffer buffer, size_t size, uint64_t seed);
void expect_no_message(MPI_Comm comm, int source, int tag);

void send_message(MPI_Comm comm, int to, int tag, size_t size, uint64_t seed);
void receive_message(MPI_Comm comm, int from, int tag, size_t size, uint64_t seed);

/* A send or a receive under way. */
struct pending {
    struct buffer buffer;
    MPI_Request request;
};
struct pending post_send(MPI_Comm comm, int to, int tag, size_t size, uint64_t seed);
struct pending post_receive(MPI_Comm comm, int from, int tag, size_t capacity);
void finish_send(struct pending *send);
void finish_receive(struct pending *receive, int source, int tag, size_t size, uint64_t seed);

/* modes.c */
void every_mode(void), sizes_around_limits(void), synchronous_waits(void), buffered_is_local(void),
    restarts(void), replace(void), to_self(void), own_queue(void), partitioned(void),
    partitions_run_ahead(void), buffer_too_small(void);
/* order.c */
void mixed_sizes(void), wildcards(void), many_sources(void), beside_collectives(void),
    largest_tag(void), deep_posted(void), deep_unexpected(void), reversed(void);
/* probes.c */
void probes(void), matched_probes(void), null_process(void);
/* requests.c */
void cancel(void), freed_requests(void), completions(void), mixed_waitall(void),
    failure_in_waitall(void), get_status(void);
/* datatypes.c */
void layouts(void), columns(void), partial_element(void), truncation(void),
    truncation_of_large(void), freed_in_use(void);
/* communicators.c */
void separate_contexts(void), intercommunicators(void), many_communicators(void);
/* windows.c */
void windows(void), allocated_windows(void), long_accumulates(void), short_accumulates(void),
    allocated_parts_are_aligned(void), unchecked_epochs(void), epochs_of_many(void),
    polled_windows(void), freed_windows(void), accumulates_keep_order(void);
/* floods.c */
void flood_of_large(void), flood_of_small(void), past_the_bound(void), over_a_million(void);
/* overlap.c */
void receiver_computes(void), sender_computes(void), receiver_leaves(void), write_protected(void);
void computing_rank_helps(void), computing_rank_is_left_alone(void);
/* threads.c */
void threads(void);

#endif
