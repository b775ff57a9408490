"""Writes the comparison's files: report.md, results.csv, plot.svg and errors.log."""
import csv
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from groups import Group
from measure import Job, Results, Runner
from places import SOURCE, setup
from plot import Curves, plot
from tables import Tables
from transports import BTL, LIMIT, PML

# Asked of the libraries themselves, in a process of its own since they install signal handlers.
LIBRARY_VERSIONS = {
    "ucx": "f = CDLL('libucp.so.0').ucp_get_version_string; f.restype = c_char_p; "
           "print(f().decode())",
    "libfabric": "print(*divmod(CDLL('libfabric.so.1').fi_version(), 1 << 16), sep='.')"}
DISTANCES = ("least_distance_ns", "most_distance_ns")
MACHINE = ("uname -srm; sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo; "
           "echo memlock $(ulimit -l); ls -1 /sys/class/infiniband")


def first_line(*command: str) -> str:
    lines = subprocess.run(["env", *command], capture_output=True, text=True).stdout.splitlines()
    return lines[0] if lines else "unknown"


def method(runner: Runner, tables: Tables, rounds: int) -> str:
    place = runner.place
    on_first_host = place.mpirun(1) if place.hosts else []
    machine = place.run([*on_first_host, "sh", "-c", MACHINE + "; true"], 60).stdout.splitlines()
    versions = ["vbuf " + first_line("git", "-C", str(SOURCE), "describe", "--always", "--dirty"),
                first_line("mpirun", "--version"),
                *(name + " " + first_line(f"LD_LIBRARY_PATH={setup('ompi_path libdir')}",
                                          sys.executable, "-c", "from ctypes import *; " + code)
                  for name, code in LIBRARY_VERSIONS.items() if name in tables.transports)]
    limit = ("a cache line crossing plus one core's memcpy" if place.kind == "host" else "perftest")
    return "\n".join([
        f"- Measured on {place.description}, {time.strftime('%Y-%m-%d')}: {', '.join(machine)}; "
        f"cores: {place.cores}.",
        f"- Versions: {', '.join(versions)}.",
        f"- Interleaved rounds: {rounds}. Timings are their medians, ± half the range.",
        *(["- A round's jobs take turns, figure by figure, unless some of their ranks sleep."]
          if place.kind != "hosts" else []),
        f"- A ratio is to the better of {' and '.join(tables.rivals)}, and is the median of the "
        "rounds' ratios; above 1, vbuf leads.",
        f"- '{PML}' is vbuf's PML, and '{BTL}' its BTL under ob1.",
        *([f"- '{PML}' and the peers have one rail each; '{BTL}' may use both."]
          if place.kind == "lab" else []),
        *([f"- '{LIMIT}' is {limit}, measured once."] if LIMIT in tables.transports else []),
        "- Each busy rank is bound to a core. Where they outnumber the cores, ranks are unbound "
        "and yield when idle."])


def failures(results: Results) -> list[str]:
    lines = [f"- {transport}, job '{job.name}': {'; '.join(listed)}."
             for (job, transport), listed in results.failures.items() if listed]
    return ["## Failures", "Figures marked * come from a job that failed at some point. What a job "
            "wrote to stderr is in errors.log.", "\n".join(lines)] if lines else []


def write_csv(path: Path, results: Results) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["job", "figure", "transport", "round", "value", "unit", *DISTANCES])
        for (job, figure, transport), samples in results.samples.items():
            for sample in samples:
                start = [job.name, figure, transport, sample.round]
                distances = [sample.counters.get(name, "") for name in DISTANCES]
                writer.writerow([*start, sample.value, sample.unit, *distances])
                writer.writerows([*start, count, name, *distances] for name, count
                                 in sample.counters.items() if name not in DISTANCES)


def curves(tables: Tables, job: Job, pattern: str) -> Curves:
    return {name: [(int(figure.partition(":")[2]), median) for figure in job.figures
                   if figure.startswith(pattern)
                   and (median := tables.results.median(job, figure, name))]
            for name in tables.transports}


def write(output: Path, preface: str, groups: Sequence[Group], tables: Tables) -> str:
    """Returns the part that is worth reading in a terminal."""
    results = tables.results
    paragraphs = ["# vbuf and its peers", preface]
    for group in groups:
        paragraphs += [f"## {group.title}", *group.report(tables)]
        for job in group.jobs:
            if job.name == "sweep":
                (output / "plot.svg").write_text(
                    plot(curves(tables, job, "latency"), curves(tables, job, "bandwidth")), "utf-8")
                paragraphs.append("![Latency and bandwidth against size](plot.svg)")
    summary = "\n\n".join(filter(str.strip, paragraphs + failures(results)))
    commands = "\n".join(f"    {command}" for command in results.commands.values())
    (output / "report.md").write_text(f"{summary}\n\n## Command lines\n\n{commands}\n", "utf-8")
    (output / "errors.log").write_text("\n".join(results.errors), "utf-8")
    write_csv(output / "results.csv", results)
    return summary
