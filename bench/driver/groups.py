"""What the comparison measures, group by group, and the target of each."""
from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from measure import Job
from places import Place
from tables import Column, Tables, met, routes, row_name, table

K, M = 1 << 10, 1 << 20


@dataclass
class Group:
    title: str
    jobs: list[Job]
    report: Callable[[Tables], list[str]]  # paragraphs of Markdown


def figures(**sizes: Sequence[object]) -> tuple[str, ...]:
    return tuple(f"{pattern.replace('_', '-')}:{size}"
                 for pattern in sizes for size in sizes[pattern])


def lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


@dataclass(frozen=True)
class Goal:
    """Ratios to the best rival: of every figure, of their geometric mean, and of single ones."""
    least: float
    mean: float | None = None
    leads: Mapping[str, float] = field(default_factory=dict)

    def verdicts(self, tables: Tables, jobs: Sequence[Job]) -> str:
        return lines(tables.ratio_verdicts(jobs, self.least, self.mean),
                     *(tables.lead_verdicts(job, figure, lead) for job in jobs
                       for figure, lead in self.leads.items() if figure in job.figures))


def rated(title: str, jobs: list[Job], pml: Goal, btl: Goal | None) -> Group:
    def verdicts(tables: Tables, jobs: Sequence[Job]) -> str:
        return lines(pml.verdicts(tables.pml, jobs), btl.verdicts(tables.btl, jobs) if btl else "")

    def report(tables: Tables) -> list[str]:
        paragraphs = [tables.figures(jobs), verdicts(tables, jobs)]
        pairs = [job for job in jobs if job.busy_ranks == 2]
        for heading, results in tables.results.by_distance().items():
            part = replace(tables, results=results)
            paragraphs += [f"### {heading}", part.figures(pairs), verdicts(part, pairs)]
        return paragraphs
    return Group(title, jobs, report)


def plain(title: str, job: Job) -> Group:
    return Group(title, [job], lambda tables: [tables.figures([job])])


def targets(place: Place) -> Group:
    if place.kind == "host":
        pml, btl = Goal(1, 1.6, {"latency:8": 1.3, "rate:8": 1.8}), Goal(0.95, 1.3)
        chosen = figures(latency=[8, 256, 4 * K, 64 * K, M, 16 * M], rate=[8],
                         bandwidth=[4 * K, 64 * K, M])
    else:
        pml, btl = Goal(0.95, 1.2), Goal(0.9, 1.15)
        chosen = figures(latency=[8, 4 * K, 64 * K], rate=[8], bandwidth=[4 * K, M])
    return rated("Latency, message rate and bandwidth",
                 [Job("targets", "mpibench", chosen, has_limit=True)], pml, btl)


def sweep(place: Place) -> Group:
    sizes = [8, *(4 ** power for power in range(3, 11 if place.kind == "lab" else 13))]
    return plain("By size", Job("sweep", "mpibench", figures(latency=sizes, bandwidth=sizes),
                                has_limit=True))


def patterns(place: Place) -> Group:
    crowd = 8 if place.kind == "lab" else 32
    sizes = [4 * K, 64 * K, M]
    return rated("What ping-pong hides", [
        Job("buffers", "mpibench", figures(rewritten=sizes, fresh=sizes, both_ways=sizes,
                                           one_way=[24_000, *sizes], put_exchange=sizes)),
        Job("eight", "mpibench", figures(alltoall=[8, 4 * K, 64 * K], halo=[8, 4 * K, 64 * K]),
            ranks=8, busy_ranks=8, label="8 ranks"),
        Job("quiet", "mpibench", figures(latency=[8], rate=[8]), ranks=crowd,
            label=f"{crowd - 2} quiet peers")], Goal(0.9), Goal(0.9))


def applications(place: Place) -> Group:
    most = M if place.kind == "lab" else 16 * M
    sizes = [size for size in (8, 100, 700, 4 * K, 11_000, 32 * K, 40_000, 64 * K, 150_000, 256 * K,
                               M, 3_000_000, 16 * M) if size <= most]
    return rated("Fresh data, strided types, deep queues and allreduce", [
        Job("first", "mpibench", figures(first=[8])),
        Job("fresh", "mpibench", figures(rewritten=sizes, exchange=sizes)),
        Job("shapes", "mpibench", figures(strided=[K, 64 * K, M], posted=[K], unexpected=[K],
                                          allreduce=[8, 64 * K, M]))], Goal(0.95, 1.3), None)


def crowds(place: Place) -> Group:
    crowd = 8 if place.kind == "lab" else 64
    pair = figures(latency=[8], rate=[8])
    pairs = [Job("pair", "mpibench", pair, label="2 ranks"),
             Job("mingled", "mpibench", ("mingle:8", "mingle-long:8", *pair), ranks=crowd,
                 label=f"{crowd} ranks", set_up_seconds=60)]
    sizes = [8, K, 3000, 4 * K, 16 * K, 32 * K, 128 * K]
    everyone = Job("all", "mpibench", figures(alltoall=sizes), ("--seconds", "1"), ranks=crowd,
                   busy_ranks=crowd, label=f"{crowd} ranks", set_up_seconds=60)
    few = min(crowd, 16)  # so few that each rank has a ring to every other
    with_rings = Job("few", "mpibench",
                     figures(alltoall=sizes, allreduce=[64 * K, 256 * K], iallreduce=[8, 64 * K]),
                     ("--seconds", "0.3"), ranks=few, busy_ranks=few, label=f"{few} ranks",
                     set_up_seconds=30)
    collectives = [with_rings, everyone] if few < crowd else [everyone]

    def report(tables: Tables) -> list[str]:
        return [tables.figures([*pairs, *collectives]), tables.ratio_verdicts(collectives, 1)]
    return Group("Crowds", [*pairs, *collectives], report)


def grids(place: Place) -> Group:
    sizes = [8, 700, 4 * K, 40_000, 256 * K]
    chosen = {4: figures(halo=sizes, allreduce=sizes),
              27: figures(halo=sizes, halo26=sizes, alltoall=sizes[:3], allreduce=sizes[:3])}
    jobs = [Job(f"grid{ranks}", "mpibench", chosen[ranks], ("--seconds", "0.3"), ranks, ranks,
                label=f"{ranks} ranks", set_up_seconds=30) for ranks in chosen]
    return Group("Neighbours on a grid", jobs if place.kind == "host" else [], lambda tables: [
        tables.figures(jobs), tables.ratio_verdicts(jobs, 1)])


def full_node(place: Place) -> Group:
    def all_to_all(ranks: int) -> Job:
        return Job(f"node{ranks}", "memory", ("shared", "finalize"), ("shared",), ranks, ranks,
                   label=f"{ranks} ranks", once=ranks > 128)
    jobs = [all_to_all(128), all_to_all(256)]
    timed = Job("all128", "mpibench", figures(alltoall=[8, 4 * K, 16 * K, 32 * K]),
                ("--seconds", "1"), 128, 128, label="128 ranks", set_up_seconds=90)
    return Group("A full node", [timed, *jobs] if place.kind == "host" else [], lambda tables: [
        tables.figures([timed]), tables.ratio_verdicts([timed], 1),
        "The host's shared memory for each rank, after all have sent small messages to all, and "
        "the time of MPI_Finalize:", tables.figures(jobs),
        lines(tables.ratio_verdicts(jobs[:1], 0.5),
              tables.bound_verdicts(jobs[1], "shared", 8 * K))])


def one_sided(_: Place) -> Group:
    swept = [8, 4 * K, 11_000, 64 * K, M]
    sizes = {"put": swept, "get": swept, "accumulate": swept, "fetch_op": [8], "swap": [8],
             "put_strided": [64 * K]}
    return rated("One-sided operations, each with a flush", [
        Job(name, "mpibench", figures(**{call + ending: sizes[call] for call in sizes}))
        for name, ending in (("created", ""), ("allocated", "_alloc"))], Goal(0.8, 1), None)


def programs(place: Place) -> Group:
    hpcc = Job("hpcc", "whole-program",
               ("hpl", "ptrans", "random-access", "fft", "ring-latency", "ring-bandwidth"),
               ("hpcc",), label="HPCC", set_up_seconds=120)
    lammps = [Job(f"lammps{cells}", "whole-program", ("loop", "communication"),
                  ("lammps", str(cells), str(steps)), label=f"LAMMPS, {4 * cells ** 3:,} atoms",
                  set_up_seconds=60) for cells, steps in ((5, 4000), (20, 100))]
    jobs = [] if place.kind == "lab" else [hpcc, *lammps]
    return Group("Whole programs, by their own timings", jobs,
                 lambda tables: [tables.figures(jobs)])


def idle(_: Place) -> Group:
    return plain("Beside a rank that computes, polls, allocates or maps memory", Job(
        "idle", "mpibench", figures(interrupted=[8], test=[8], iprobe=[8],
                                    malloc=[100_000, 40 * M], mapped=[100_000])))


def threads(_: Place) -> Group:
    return rated("Message rate under MPI_THREAD_MULTIPLE", [
        Job(f"threads{count}", "mpibench", (f"threads{count}:8",), threads=count)
        for count in (1, 4)], Goal(1, leads={"threads1:8": 1.2}), Goal(1))


def matching(_: Place) -> Group:
    job = Job("matching", "mpibench", figures(posted=[K], unexpected=[K]))
    return rated("Messages matched in reverse", [job], Goal(1.2), None)


DEPTHS = [10 ** power for power in range(6)]


def growth_with_depth(tables: Tables, jobs: Sequence[Job]) -> str:
    shown = [name for name in tables.transports if (jobs[0], name) in tables.results.commands]

    def growth(job: Job, pattern: str, name: str) -> str:
        medians = [median for depth in DEPTHS
                   if (median := tables.results.median(job, f"{pattern}:{depth}", name))]
        return f"{max(medians) / medians[0]:.2f}" if len(medians) == len(DEPTHS) else "-"
    return table(["Worst depth over depth 1", *shown], [
        [row_name(job, pattern), *(growth(job, pattern, name) for name in shown)] for job in jobs
        for pattern in dict.fromkeys(figure.partition(":")[0] for figure in job.figures)])


def depth(place: Place) -> Group:
    def deep(name: str, chosen: tuple[str, ...], ranks: int = 2) -> Job:
        return Job(name, "mpibench", chosen, ranks=ranks, deep=True, set_up_seconds=60)
    reverse = deep("reverse", figures(ordered_each=DEPTHS, posted_each=DEPTHS,
                                      unexpected_each=DEPTHS))
    backlogs = [deep("backlog", figures(posted_tags=DEPTHS, posted_comms=DEPTHS,
                                        unexpected_tags=DEPTHS, unexpected_comms=DEPTHS)),
                deep("sources", figures(posted_sources=DEPTHS), 4 if place.kind == "lab" else 16)]

    def report(tables: Tables) -> list[str]:
        return ["The time for each message of a queue that is filled, then matched in reverse. "
                "'ordered' is matched in order, so its growth is that of memory alone. "
                "Short queues also pay for the round trip that each filling takes:",
                tables.pml.figures([reverse]),
                "8-byte latency past a queue of entries that do not match:",
                tables.pml.figures(backlogs), growth_with_depth(tables, backlogs)]
    return Group("Matching by depth", [reverse, *backlogs], report)


def overlap_verdicts(tables: Tables, job: Job, baseline: str) -> str:
    verdicts = []
    for name in tables.pmls:
        for figure in (figure for figure in job.figures if "-overlap" in figure):
            usual = tables.results.median(job, figure.replace("overlap", baseline), name)
            verdicts.append(replace(tables, vbufs=[name]).bound_verdicts(
                job, figure, usual and 1.5 * usual + 200))
    return lines(*verdicts)


def overlap(place: Place) -> Group:
    sizes = (256 * K, M) if place.kind == "lab" else (256 * K, M, 4 * M, 16 * M)
    job = Job("overlap", "mpibench", tuple(
        f"{call}-{kind}:{size}" for size in sizes
        for call in ("send", "isend", "recv", "irecv")
        for kind in ("usual", "paused", "overlap")))

    def helpers(tables: Tables, name: str) -> str:
        shares = [sample.counters["helper_cpu_percent"] for figure in job.figures
                  for sample in tables.results.samples[job, figure, name]]
        return f"- {name}: other threads took at most {max(shares)}% of a core." if shares else ""
    return Group("Overlap", [job], lambda tables: [
        "The time of one rank's call while the other, having posted its side, waits ('usual') or "
        "computes ('overlap') for 2 ms or four times the usual time, whichever is longer. The "
        "target is 1.5 times the usual time plus 200 us.",
        tables.figures([job]), overlap_verdicts(tables, job, "usual"),
        "In 'paused' the other rank waits first and computes afterwards, so the caches have as "
        "long to cool as in 'overlap'. With that as the usual time:",
        overlap_verdicts(tables, job, "paused"),
        lines(*(helpers(tables, name) for name in tables.vbufs))])


def per_message(counter: str, digits: int = 2) -> Column:
    return lambda counters: f"{counters[counter] / counters['messages']:,.{digits}f}"


def counts(place: Place) -> Group:
    instructions = Job("instructions", "callgrind", ("instructions",), ("1000",), once=True)
    paused = Job("instructions-paused", "callgrind", ("instructions",), ("30000",),
                 label="after 30 ms", once=True, set_up_seconds=20)
    pair = Job("work", "mpibench", figures(latency=[8, 4 * K, 64 * K], rate=[8],
                                           bandwidth=[4 * K, M]),
               ("--counters", "--warmup", "4"), once=True, vbuf_only=True)
    on_verbs = place.kind != "host"

    def verdicts(tables: Tables, job: Job, on_host: int, share_of_ucx: float) -> str:
        ucx = tables.results.median(job, "instructions", "ucx")
        most = (ucx and share_of_ucx * ucx) if on_verbs else on_host
        return tables.bound_verdicts(job, "instructions", most)

    def report(tables: Tables) -> list[str]:
        return ["One 8-byte MPI_Send plus one MPI_Recv whose message has arrived (callgrind):",
                tables.figures([instructions, paused], ratios=False),
                lines(*(verdicts(tables.pml, job, 600, 0.75) for job in (instructions, paused)),
                      verdicts(tables.btl, instructions, 1200, 1.15)),
                *([PER_MESSAGE, tables.counters([pair], WORK)] if on_verbs else [])]
    return Group("Counts", [instructions, paused, *([pair] if on_verbs else [])], report)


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


GROUPS = {group.__name__: group for group in (
    targets, sweep, patterns, applications, crowds, grids, full_node, one_sided, programs, idle,
    threads, matching, depth, overlap, counts, neighbours, memory)}
