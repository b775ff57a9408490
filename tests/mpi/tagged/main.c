/* The list of checks. Naming `threads` puts the whole job under MPI_THREAD_MULTIPLE. */
#include "tagged.h"

#include <string.h>

int main(int argc, char **argv)
{
    static const struct check checks[] = {
        {"every_mode", every_mode, false},
        {"sizes_around_limits", sizes_around_limits, false},
        {"synchronous_waits", synchronous_waits, false},
        {"buffered_is_local", buffered_is_local, false},
        {"buffer_too_small", buffer_too_small, false},
        {"restarts", restarts, false},
        {"replace", replace, false},
        {"to_self", to_self, false},
        {"own_queue", own_queue, true},
#if HAS_PARTITIONS
        {"partitioned", partitioned, false},
        {"partitions_run_ahead", partitions_run_ahead, false},
#endif
        {"mixed_sizes", mixed_sizes, false},
        {"wildcards", wildcards, false},
        {"many_sources", many_sources, false},
        {"beside_collectives", beside_collectives, false},
        {"largest_tag", largest_tag, false},
        {"reversed", reversed, false},
        {"probes", probes, false},
        {"matched_probes", matched_probes, false},
        {"null_process", null_process, false},
        {"cancel", cancel, false},
        {"freed_requests", freed_requests, false},
        {"completions", completions, false},
        {"mixed_waitall", mixed_waitall, false},
        {"failure_in_waitall", failure_in_waitall, true},
        {"get_status", get_status, false},
        {"layouts", layouts, false},
        {"columns", columns, false},
        {"allocated_windows", allocated_windows, true},
        {"allocated_parts_are_aligned", allocated_parts_are_aligned, true},
        {"unchecked_epochs", unchecked_epochs, true},
        {"epochs_of_many", epochs_of_many, true},
        {"polled_windows", polled_windows, true},
        {"freed_windows", freed_windows, true},
        {"accumulates_keep_order", accumulates_keep_order, true},
        {"long_accumulates", long_accumulates, true},
        {"short_accumulates", short_accumulates, true},
        {"partial_element", partial_element, false},
        {"truncation", truncation, false},
        {"freed_in_use", freed_in_use, false},
        {"separate_contexts", separate_contexts, false},
        {"intercommunicators", intercommunicators, false},
        {"many_communicators", many_communicators, false},
        {"truncation_of_large", truncation_of_large, true},
        {"windows", windows, true},
        {"deep_posted", deep_posted, true},
        {"deep_unexpected", deep_unexpected, true},
        {"flood_of_large", flood_of_large, true},
        {"flood_of_small", flood_of_small, true},
        {"past_the_bound", past_the_bound, true},
        {"over_a_million", over_a_million, true},
        {"receiver_computes", receiver_computes, true},
        {"sender_computes", sender_computes, true},
        {"write_protected", write_protected, true},
        {"receiver_leaves", receiver_leaves, true},
        {"computing_rank_helps", computing_rank_helps, true},
        {"computing_rank_is_left_alone", computing_rank_is_left_alone, true},
        {"threads", threads, true},
    };
    int level = MPI_THREAD_SINGLE;
    for (int i = 2; i < argc; i++)
        if (strcmp(argv[i], "threads") == 0)
            level = MPI_THREAD_MULTIPLE;
    return run_checks(argc, argv, level, checks, COUNT(checks));
}
