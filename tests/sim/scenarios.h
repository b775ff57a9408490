/* Every scenario, with the number of seeds that the quick set gives it. */
#ifndef SIM_SCENARIOS_H
#define SIM_SCENARIOS_H

#include "job.h"

#define SIM_SCENARIOS(X)                                                                           \
    X(routes, 9, "each route carries its share, on each kind of device")                           \
    X(first_call, 2, "a caller tells its address over verbs, and on a node only sends its data")   \
    X(calm, 100, "random ranks, devices, parameters and traffic")                                  \
    X(storm, 300, "the same, with faults")                                                         \
    X(dropped_call, 1, "on iWARP, a listener that has dropped one call is not taken for dead")     \
    X(random_on_shm, 60, "the same over shared memory, where ranks may stop or compute")           \
    X(long_haul, 0, "5 GiB with breaks, so that all counts on the wire wrap")                      \
    X(flood, 9, "all ranks flood one that is stopped for longer than the recovery limit")          \
    X(computing_receiver, 9, "a rank that computes holds its senders back")                        \
    X(computing_target, 9, "transfers and atomics finish while their target computes")             \
    X(absent_sender, 54, "a receiver that waits wakes a sender that computes")                     \
    X(absent_receiver, 54, "a sender that waits wakes a receiver that computes")                   \
    X(no_needless_wakeups, 54, "ranks that are inside MPI do not wake each other")                 \
    X(slow_sender, 9, "a rank learns not to wake a peer that is only slow")                        \
    X(rare_polls, 9, "gets move on between the calls of a program that polls now and then")        \
    X(fair_share, 9, "a busy peer does not keep a quiet one from its turn")                        \
    X(bounded_sends, 3, "queued sends are bounded, for each peer and in all")                      \
    X(bounded_parking, 3, "so is what a computing rank stores for many senders")                   \
    X(tagged_flood, 20, "unexpected messages are bounded, and a correct program still ends")       \
    X(tagged_late_receives, 8, "a nonblocking receive gets if its program tends to wait")          \
    X(tagged_prompt_credit, 8, "an offer is acknowledged before its get is prepared")              \
    X(tagged_overlap, 20, "a large message moves while either side computes")                      \
    X(distant_mates, 4, "fresh bytes for a distant core take the ring, and others one copy")       \
    X(late_helper, 1, "a copy ends soon after its helper has, while its owner computes")           \
    X(tagged_patience, 10, "a rank that had learnt to wait long unlearns it by needed wake-ups")   \
    X(tagged_busy_receiver, 10,                                                                    \
      "over verbs, a rank that was held up in MPI still gets its offers")                          \
    X(tagged_habit, 10, "a receiver that computed last time is woken sooner, and no other")        \
    X(tagged_late_mate, 10, "a node mate is woken for an offer only once it has a receive")        \
    X(tagged_no_wakeups, 20, "ranks that are inside MPI do not wake each other for one")           \
    X(tagged_killed_peer, 20, "requests that need a killed peer end as failed")                    \
    X(tagged_truncation, 20, "a message with gaps is cut off in the middle of an element")         \
    X(tagged_last_record, 20, "a rank may leave when its last record had to wait for a pull")      \
    X(tagged_unthrottled, 1, "a send whose offer had to wait may still go eagerly")                \
    X(tagged_relays, 10, "tagged messages reach peers that no link does")                          \
    X(rings_follow, 10, "an idle ring goes to a busy peer, and a busy one stays")                  \
    X(shadows_follow, 9, "so does a sender's pinned memory for rings")                             \
    X(rings_in_crowd, 1, "node mates with a small share of the traffic get no ring")               \
    X(exchange_in_crowd, 2, "an all-to-all on a node copies once, and keeps the pool small")       \
    X(cold_rings, 3, "with more ranks than cores, a large send after a pause is copied once")      \
    X(get_at_once, 2, "a rank with other messages there gets a large one at once")                 \
    X(absent_helper, 2, "and a peer that does not help with copies is seldom asked")               \
    X(clearing_ahead, 2, "a large send clears the next one's place, unless others await the core") \
    X(rings_without_cores, 2, "with more ranks than cores a ring comes later, and is smaller")     \
    X(rings_faulted_in, 1, "a new ring's pages are there before its first lap")                    \
    X(loans_in_crowd, 1, "a small loan there returns with the next send, or in time")              \
    X(pool_floor, 1, "a shared pool keeps what an all-to-all needs, and no more")                  \
    X(polled_target, 2, "a node mate that polls carries out small operations")                     \
    X(faster_repeats, 4, "bytes that were sent before take the ring only if that is faster")       \
    X(faster_way, 14, "a lone get or put takes the ring or the kernel, whichever is faster")       \
    X(target_in_crowd, 4, "with more ranks than cores, so does a small one, by its mean time")     \
    X(faster_update, 6, "a get and a put of the same bytes go one way, the faster for both")       \
    X(silent_target, 12, "one that does not poll is bypassed, and ignores what was withdrawn")     \
    X(early_rematch, 4, "a ring that lost while it was cold is soon tried again")                  \
    X(large_burst, 6, "in a burst only operations of up to 32 KiB take the ring, piece by piece")  \
    X(target_leaves, 8, "what a target leaves of a large operation is copied without it")          \
    X(origin_leaves, 4, "a large operation needs no second call of its origin")                    \
    X(small_fragments, 2, "only what fits a record goes to a polling target")                      \
    X(atomics_in_order, 20, "atomics keep their order whichever way they take")                    \
    X(idle_rank, 10, "a rank with idle connections is disturbed once a second")                    \
    X(stalled_put, 9, "an atomic does not wait behind a put that waits for its target")            \
    X(few_regions, 3, "the cache keeps to its share of the device's regions")                      \
    X(wrong_handle, 18, "a window is reached by its address, and nothing else is")                 \
    X(lost_rail, 18, "either rail is lost, and is used again when it returns")                     \
    X(stopped_caller, 18, "a caller that stops before it has said who it is is waited for")        \
    X(no_room_to_knock, 9, "a stopped peer is waited for, even with all memory in use")            \
    X(repeated_breaks, 9, "reconnecting again and again takes no more pinned memory")              \
    X(lost_fabric, 9, "with no rail left, one message names both ends")                            \
    X(killed_peer, 18, "a killed peer hangs nobody")                                               \
    X(departed_job, 9, "a send to another job that has left is an error")                          \
    X(connected_job_lost, 18, "losing another job in the middle of something ends ours")           \
    X(killed_job, 18, "another job that dies with nothing under way does not end ours")            \
    X(failed_trial, 27, "ranks whose RDMA never connects find out in seconds, and agree")          \
    X(short_outage_in_trial, 27, "an outage of three seconds does not fail a host")                \
    X(refusal_in_trial, 9, "nor does one dead rank")                                               \
    X(passed_trial, 72, "a dead rail or a stopped rank does not fail a host")                      \
    X(low_memlock, 9, "a low limit means copying, and a hopeless one a message")                   \
    X(read_only_source, 9, "memory that cannot be written is sent without a copy")                 \
    X(untidy_network, 60, "dead, miswired and unequal ports, IPv4 and IPv6")                       \
    X(slow_rail, 9, "a much slower port is kept for emergencies")                                  \
    X(late_port, 18, "a port that is down at the start is used once it is up")                     \
    X(striping, 9, "rails share large transfers in proportion to their speed")                     \
    X(parameters, 6, "port filters and connection settings reach the device")                      \
    X(no_address, 1, "RoCE without an IP address is named as the cause")                           \
    X(put_in_memory, 45, "a put is complete only when its data has left the target's adapter")     \
    X(posting_api, 9, "small messages take ibv_wr_* where the provider has it")                    \
    X(adapter_atomics, 12, "an adapter does atomics only if it is coherent, and both ranks agree") \
    X(adapter_atomic_faults, 12, "those keep their order, and one that is cut off ends the job")   \
    X(relaxed_ordering, 18, "bulk data has relaxed ordering, and polled memory has not")           \
    X(eight_subnets, 16, "ranks that use only some ports of a node still meet")                    \
    X(full_backlog, 9, "a stopped rank whose kernel turns calls away is not taken for dead")       \
    X(wrong_port, 36, "nor is one whose calls arrive at a port with no listener")                  \
    X(silent_host, 9, "silence that a device reports as a reset still ends the job")               \
    X(without_ip, 24, "InfiniBand ports with no IP address carry messages and stripes")            \
    X(slow_manager, 2, "a connection storm ends, with one query for each pair of rank and node")   \
    X(dead_manager, 2, "a dead subnet manager is bypassed on another rail, or named")              \
    X(changed_lid, 2, "a path that has gone stale is asked for again")                             \
    X(few_queue_pairs, 9, "an all-to-all has more peers than the device has queue pairs")          \
    X(low_budget_crowd, 9, "or than the memlock limit has room for")                               \
    X(queue_pairs_taken, 9, "or another program has taken the queue pairs")                        \
    X(memlock_taken, 9, "cached registrations give way to a queue pair")                           \
    X(waiting_offers, 9, "sends that wait for their receives hold no connection")                  \
    X(left_while_closed, 9, "a rank may leave while its connection is closed")                     \
    X(busy_stay_open, 9, "idle connections close first, and give their rings back")                \
    X(strangers, 9, "a wrong secret or wire version is refused, and the job goes on")              \
    X(malformed_frame, 9, "a malformed frame is named, and not delivered")                         \
    X(many_peers, 0, "one rank with 10,000 peers: memory and set-up work for each")                \
    X(some_peers, 1, "the same with 400 peers")                                                    \
    X(short_address, 2, "a published address is under 200 bytes")                                  \
    X(large_job, 1, "one rank of 100,000, with 128 on a node; the seed is the number of peers")    \
    X(all_to_all, 0, "256 ranks all make first contact at once")                                   \
    X(growth, 0, "what tests/sim/growth measures; the seed is the number of quiet peers")          \
    X(slow_calls, 60, "other threads work while memory is registered or a queue pair is made")     \
    X(threads, 2, "real threads and the real service thread, for ThreadSanitizer")                 \
    X(threads_on_shm, 2, "the same over the real shared-memory link")

#define SIM_DECLARE(name, seeds, summary) void scenario_##name(uint64_t seed);
SIM_SCENARIOS(SIM_DECLARE)

#endif
