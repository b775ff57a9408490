"""What the comparison measures, group by group, and the target of each."""
from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from measure import Job
from places import Place
from tables import Column, Tables, met, routes

K, M = 1 << 10, 1 << 20


@dataclass
class Group:
    title: str
    jobs: list[Job]
    report: Callable[[Tables], list[str]]  # paragraphs of Markdown


def figures(**sizes: Sequence[object]) -> tuple[str, ...]:
    return tuple(f"{pattern.replace('_', '-')}:{size}"
                 for pattern in sizes for size in sizes[pattern])


def rated(title: str, jobs: list[Job], least: float, mean: float | None = None) -> Group:
    def report(tables: Tables) -> list[str]:
        paragraphs = [tables.figures(jobs), tables.ratio_verdicts(jobs, least, mean)]
        pairs = [job for job in jobs if job.busy_ranks == 2]
        for heading, results in tables.results.by_distance().items():
            part = replace(tables, results=results)
            paragraphs += [f"### {heading}", part.figures(pairs),
                           part.ratio_verdicts(pairs, least, mean)]
        return paragraphs
    return Group(title, jobs, report)


def plain(title: str, job: Job) -> Group:
    return Group(title, [job], lambda tables: [tables.figures([job])])


def targets(place: Place) -> Group:
    if place.kind == "host":
        least, mean = 0.95, 1.3
        chosen = figures(latency=[8, 256, 4 * K, 64 * K, M, 16 * M], rate=[8],
                         bandwidth=[4 * K, 64 * K, M])
    else:
        least, mean = 0.9, 1.15
        chosen = figures(latency=[8, 4 * K, 64 * K], rate=[8], bandwidth=[4 * K, M])
    return rated("Latency, message rate and bandwidth",
                 [Job("targets", "mpibench", chosen, has_limit=True)], least, mean)


def sweep(place: Place) -> Group:
    sizes = [8, *(4 ** power for power in range(3, 11 if place.kind == "lab" else 13))]
    return plain("By size", Job("sweep", "mpibench", figures(latency=sizes, bandwidth=sizes),
                                has_limit=True))


def patterns(place: Place) -> Group:
    crowd = 8 if place.kind == "lab" else 32
    sizes = [4 * K, 64 * K, M]
    return rated("What ping-pong hides", [
        Job("buffers", "mpibench", figures(rewritten=sizes, fresh=sizes, both_ways=sizes)),
        Job("eight", "mpibench", figures(alltoall=[8, 4 * K, 64 * K], halo=[8, 4 * K, 64 * K]),
            ranks=8, busy_ranks=8, label="8 ranks"),
        Job("quiet", "mpibench", figures(latency=[8], rate=[8]), ranks=crowd,
            label=f"{crowd - 2} quiet peers")], least=0.9)


def threads(_: Place) -> Group:
    return rated("Message rate under MPI_THREAD_MULTIPLE", [
        Job(f"threads{count}", "mpibench", (f"threads{count}:8",), threads=count)
        for count in (1, 4)], least=1)


def per_message(counter: str, digits: int = 2) -> Column:
    return lambda counters: f"{counters[counter] / counters['messages']:,.{digits}f}"


def counts(place: Place) -> Group:
    instructions = Job("instructions", "callgrind", ("instructions",), ("1000",), once=True)
    pair = Job("work", "mpibench", figures(latency=[8, 4 * K, 64 * K], rate=[8],
                                           bandwidth=[4 * K, M]),
               ("--counters", "--warmup", "4"), once=True, vbuf_only=True)
    on_verbs = place.kind != "host"

    def report(tables: Tables) -> list[str]:
        ucx = tables.results.median(instructions, "instructions", "ucx")
        most = (ucx and 1.15 * ucx) if on_verbs else 1200
        return ["One 8-byte MPI_Send plus one MPI_Recv whose message has arrived (callgrind):",
                tables.figures([instructions], ratios=False),
                tables.bound_verdicts(instructions, "instructions", most),
                *([PER_MESSAGE, tables.counters([pair], WORK)] if on_verbs else [])]
    return Group("Counts", [instructions, pair] if on_verbs else [instructions], report)


PER_MESSAGE = "For each MPI message, from vbuf's counters on all ranks:"
WORK = {"Route": routes, "Doorbells": per_message("verbs_doorbells"),
        "Work requests": per_message("verbs_work_requests"),
        "Completions": per_message("verbs_completions"),
        "Crossings": per_message("verbs_crossings"),
        "Wire bytes": per_message("verbs_wire_bytes", 0)}


def neighbours(place: Place) -> Group:
    job = Job("neighbours", "mpibench", figures(halo26=[8, 4 * K, "eager"]),
              ("--counters", "--warmup", "20", "--seconds", "0"), ranks=27, busy_ranks=27,
              once=True, vbuf_only=True)

    def one_crossing(counters: Counter[str]) -> str:
        """A pull takes three crossings and pieces several; a slot or a ring takes one."""
        slow = sum(counters[f"verbs_{route}_messages"] for route in ("pull", "pieces", "get"))
        return met(slow == 0 and counters["verbs_crossings"] > 0)
    return Group("26 busy neighbours", [] if place.kind == "host" else [job], lambda tables: [
        PER_MESSAGE, tables.counters([job], {**WORK, "Slot or ring only": one_crossing})])


def hit_rate(counters: Counter[str]) -> str:
    if not counters["cache_operations"]:
        return "no lookups"
    rate = 1 - counters["cache_misses"] / counters["cache_operations"]
    return f"{rate:.2%}: {met(rate > 0.99)}"


def memory(place: Place) -> Group:
    if place.kind == "host":
        jobs = [Job(f"shared{ranks}", "memory", ("shared",), ("shared",), ranks, ranks,
                    label=f"{ranks} ranks", once=True) for ranks in (8, 80)]
        return Group("Memory", jobs, lambda tables: [
            "Growth of the host's shared memory, for each rank, after all have sent small "
            "messages to all:", tables.figures(jobs, ratios=False),
            "\n".join(tables.bound_verdicts(job, "shared", 8 * K) for job in jobs)])
    pinned = Job("pinned", "memory", ("pinned", "pinned-per-peer"), ("pinned",), ranks=8, once=True)
    # Long enough, even when emulated, for the thousand lookups that a figure of 99% needs.
    cache = Job("cache", "mpibench", figures(bandwidth=[M], pieces=[256 * K]),
                ("--counters", "--seconds", "4"), once=True, vbuf_only=True)
    return Group("Memory", [pinned, cache], lambda tables: [
        "VmPin after small messages to one peer, and its growth for each of 6 quiet peers:",
        tables.figures([pinned], ratios=False),
        tables.bound_verdicts(pinned, "pinned", 4 * K) + "\n"
        + tables.bound_verdicts(pinned, "pinned-per-peer", 32),
        "The registration cache, after the warm-up:",
        tables.counters([cache], {"Lookups": lambda counters: f"{counters['cache_operations']:,}",
                                  "Hits (target: over 99%)": hit_rate})])


GROUPS = {group.__name__: group
          for group in (targets, sweep, patterns, threads, counts, neighbours, memory)}
