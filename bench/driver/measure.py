"""Runs jobs in interleaved rounds and keeps what they print."""
from __future__ import annotations

import copy
import itertools
import math
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from places import Place
from transports import LIMIT, Transport
from turns import run_in_turns

# FIGURE VALUE UNIT [COUNTER=GROWTH]...
RESULT = re.compile(r"^(\S+) (-?\d+(?:\.\d+)?(?:e[-+]\d+)?) (\S+)((?: \w+=\d+)*)$", re.MULTILINE)
TIMED_OUT = (124, 137, 128 + signal.SIGALRM)  # by timeout, and by mpibench --turns
FAILURES_TO_GIVE_UP = 2


@dataclass(frozen=True)
class Job:
    """One mpirun for each transport and round."""
    name: str
    program: str
    figures: tuple[str, ...]
    options: tuple[str, ...] = ()
    ranks: int = 2
    busy_ranks: int = 2  # the others sleep
    threads: int = 1
    label: str = ""  # sets its rows apart from the same figures of another job
    once: bool = False  # counts that need no rounds
    vbuf_only: bool = False
    has_limit: bool = False
    deep: bool = False  # queues too long for a transport that searches them
    set_up_seconds: float = 0  # beyond those of any job


@dataclass(frozen=True)
class Sample:
    round: int
    value: float
    unit: str
    counters: Counter[str]


class Results:
    def __init__(self) -> None:
        self.samples: dict[tuple[Job, str, str], list[Sample]] = defaultdict(list)
        self.failures: dict[tuple[Job, str], list[str]] = defaultdict(list)
        self.commands: dict[tuple[Job, str], str] = {}
        self.errors: list[str] = []  # what jobs wrote to stderr

    def values(self, job: Job, figure: str, transport: str) -> list[float]:
        return [sample.value for sample in self.samples[job, figure, transport]]

    def median(self, job: Job, figure: str, transport: str) -> float | None:
        values = self.values(job, figure, transport)
        return statistics.median(values) if values else None

    def lead(self, job: Job, figure: str, own: str, rival: str) -> float | None:
        """The median of the ratios within each round; above 1, `own` is faster."""
        theirs = {sample.round: sample.value for sample in self.samples[job, figure, rival]}
        ratios = [sample.value / theirs[sample.round] if sample.unit.endswith("/s")
                  else theirs[sample.round] / sample.value
                  for sample in self.samples[job, figure, own]
                  if sample.value and theirs.get(sample.round)]
        return statistics.median(ratios) if ratios else None

    def unit(self, job: Job, figure: str) -> str:
        return next((samples[0].unit for key, samples in self.samples.items()
                     if samples and key[:2] == (job, figure)), "")

    def only(self, wanted: Callable[[Sample], bool]) -> Results:
        some = copy.copy(self)
        some.samples = defaultdict(list, {key: list(filter(wanted, samples))
                                          for key, samples in self.samples.items()})
        return some

    def by_distance(self) -> dict[str, Results]:
        """A virtual machine's cores may share a cache at one moment and not at the next, which
        matters more than the transport does. If they did, this parts the samples of each kind and
        leaves out those that saw both; otherwise it is empty."""
        distances = sorted(least for samples in self.samples.values() for sample in samples
                           if (least := sample.counters["least_distance_ns"]))
        if not distances:
            return {}
        near, far = distances[len(distances) // 10], distances[len(distances) * 9 // 10]
        if far < 2 * near:
            return {}
        border = math.sqrt(near * far)
        return {f"Cores near each other (a cache line crosses in about {near} ns)":
                self.only(lambda sample: 0 < sample.counters["most_distance_ns"] < border),
                f"Cores far apart (about {far} ns)":
                self.only(lambda sample: sample.counters["least_distance_ns"] > border)}


@dataclass
class Runner:
    place: Place
    seconds: float | None = None  # for each figure
    timeout: float | None = None  # for each job
    output: Path | None = None  # for callgrind's profiles

    @property
    def emulated(self) -> bool:
        return self.place.kind == "lab"

    @property
    def figure_seconds(self) -> float:
        return self.seconds or (0.6 if self.emulated else 0.1)

    def binding(self, job: Job) -> list[str]:
        """Ranks spin on a core each, or, where cores are too few, float and yield."""
        cores = self.place.cores * max(1, len(self.place.hosts))
        crowded = job.busy_ranks > cores
        core_for_each_thread = job.threads > 1 and job.busy_ranks * job.threads <= cores
        return ["--bind-to", "none" if crowded or core_for_each_thread else "core:overload-allowed",
                "--mca", "mpi_yield_when_idle", str(int(crowded))]

    def takes_turns(self, job: Job, transport: Transport) -> bool:
        """Not on real hosts, where a batch system may let only one mpirun run at a time."""
        counts_wake_ups = any(figure.lower().startswith("interrupted") for figure in job.figures)
        return (self.place.kind != "hosts" and job.program == "mpibench" and transport.name != LIMIT
                and job.busy_ranks == job.ranks and not job.once and not counts_wake_ups)

    def program(self, job: Job, transport: Transport) -> tuple[list[str], dict[str, str]]:
        """The command, and the figure behind each name that it prints."""
        printed = {figure: figure for figure in job.figures}
        if job.program != "mpibench":
            return [f"./{job.program}", *job.options], printed
        if transport.name == LIMIT and self.place.kind != "host":
            server = self.place.hosts[0] if self.place.hosts else "localhost"
            return ["./perftest", server, *job.figures], printed
        if transport.name == LIMIT:
            printed = {f"bare-{figure}": figure for figure in job.figures
                       if figure.startswith(("latency:", "bandwidth:"))}
        on_two_cores = self.place.kind == "host" and job.busy_ranks == 2 <= self.place.cores
        turns = ["--turns", f"{self.time_limit(job):g}"] if self.takes_turns(job, transport) else []
        return ["./mpibench", "--seconds", f"{self.figure_seconds:g}",
                "--span", "8M" if self.emulated else "64M", *turns,
                *(["--distance"] if on_two_cores else []), *job.options, *printed], printed

    def time_limit(self, job: Job) -> float:
        start_up = (30 + 2 * job.ranks + job.set_up_seconds) * (6 if self.emulated else 1)
        return self.timeout or start_up + 20 * self.figure_seconds * len(job.figures)

    def command(self, job: Job, transport: Transport) -> list[str]:
        return [*self.place.mpirun(job.ranks), *self.binding(job), *transport.flags,
                *self.program(job, transport)[0]]

    def record(self, job: Job, transport: Transport, number: int,
               done: subprocess.CompletedProcess[str], results: Results) -> None:
        command, printed = self.command(job, transport), self.program(job, transport)[1]
        results.commands[job, transport.name] = shlex.join(command)
        for name, value, unit, counters in RESULT.findall(done.stdout):
            if name in printed:
                growth = Counter({key: int(count) for key, count
                                  in (pair.split("=") for pair in counters.split())})
                results.samples[job, printed.pop(name), transport.name].append(
                    Sample(number, float(value), unit, growth))
        profile = self.place.folder / "callgrind.out"
        if self.output and profile.exists():
            kind = job.name.removeprefix("instructions")
            shutil.move(profile, self.output / f"callgrind{kind}.{transport.name}.out")
        if done.returncode != 0 or printed:
            failure = "hung" if done.returncode in TIMED_OUT else "failed"
            failure += f" at {next(iter(printed))}" if printed else " after its last figure"
            results.failures[job, transport.name].append(f"{failure} in round {number}")
            print(f"  {transport.name} {failure}", file=sys.stderr)
        if done.stderr:
            results.errors.append(f"$ {shlex.join(command)}\n{done.stderr}")

    def run_round(self, job: Job, transports: Sequence[Transport], number: int,
                  results: Results) -> None:
        in_turns = [transport for transport in transports if self.takes_turns(job, transport)]
        commands = [self.command(job, transport) for transport in in_turns]
        outcomes = dict(zip(in_turns, run_in_turns(self.place, commands, self.time_limit(job))))
        for transport in transports:
            done = outcomes.get(transport) or self.place.run(self.command(job, transport),
                                                             self.time_limit(job))
            self.record(job, transport, number, done, results)

    def run(self, jobs: Sequence[Job], transports: Sequence[Transport], rounds: int,
            results: Results) -> None:
        """The order of the transports rotates with each round, so that drift favours none."""
        for done, job in itertools.product(range(rounds), jobs):
            chosen = [transport for transport in rotated(transports, done)
                      if takes_part(job, transport, done)
                      and len(results.failures[job, transport.name]) < FAILURES_TO_GIVE_UP]
            if chosen:
                print(f"round {done + 1} of {rounds}: {job.name} over "
                      f"{', '.join(transport.name for transport in chosen)}", file=sys.stderr)
                self.run_round(job, chosen, done + 1, results)


def rotated(transports: Sequence[Transport], turns: int) -> list[Transport]:
    first = turns % len(transports)
    return [*transports[first:], *transports[:first]]


def takes_part(job: Job, transport: Transport, rounds_done: int) -> bool:
    if transport.name == LIMIT:
        return job.has_limit and rounds_done == 0
    if job.deep and not (transport.is_pml or transport.name == "ucx"):
        return False
    return (transport.is_vbuf or not job.vbuf_only) and (rounds_done == 0 or not job.once)
