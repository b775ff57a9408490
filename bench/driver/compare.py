"""Runs vbuf's PML (vbuf-pml), its BTL under ob1 (vbuf) and every peer that is installed in
interleaved rounds, and reports medians, spread and the ratio to the best peer. Ends with status 1
only if vbuf itself fails, not when a peer fails or a target is missed."""
import argparse
import math
import re
import shlex
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import places
import report
import transports
from groups import GROUPS, plain
from measure import Job, Results, Runner
from tables import Tables

EPILOG = """groups:
  targets     latency, message rate and bandwidth, against the project's targets
  sweep       latency and bandwidth by size, with the plot
  patterns    rewritten and fresh buffers, one way and both at once, all-to-all, halo, quiet peers
  applications
              fresh data by size, a job's first messages, strided types, queues, allreduce
  crowds      a pair that meets after 64 ranks have mingled, and collectives among 16 and 64
  grids       halos and collectives among 4 and 27 busy ranks (this host only)
  full_node   all-to-all of 128 ranks; shared memory and MPI_Finalize, also with 256 (this host)
  one_sided   put, get, accumulate and atomics, on created and on allocated windows
  programs    HPCC and LAMMPS, by their own timings (not in the lab)
  idle        time lost by a rank that computes; loops of polls, of malloc, and of mapped sends
  threads     message rate under MPI_THREAD_MULTIPLE
  matching    1,024 posted receives, and 1,024 unexpected messages, matched in reverse
  depth       the cost of a match in queues of 1 to 100,000 (vbuf-pml and ucx only)
  overlap     a large message while the other rank computes
  counts      instructions for a message, also after a pause; on verbs also doorbells,
              completions, crossings, bytes
  neighbours  the same counts for 27 ranks with 26 busy neighbours each (verbs only)
  memory      shared memory on a host; pinned memory and cache hits on verbs

examples:
  bench/compare --groups targets --transports vbuf-pml,vader,ucx
  bench/compare --figures latency:4k,rate:8 --variant no-rings='--mca btl_vbuf_max_rings 0'
  bench/compare --hosts node1,node2 --output report

One figure by hand (mpibench --help lists the patterns):
  mpirun -np 2 --mca pml ob1 --mca btl vader,self build/bench/bench/mpibench latency:8"""


def some_of(allowed: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = places.names(text.lower())
        for name in chosen:
            if name not in allowed:
                raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(allowed)}")
        return chosen
    return parse


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
        return kind(text)
    return positive_number


def variant(text: str) -> tuple[str, tuple[str, ...]]:
    name, equals, flags = text.partition("=")
    if not equals or not re.fullmatch(r"\w[\w-]*", name) or name in transports.NAMES:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not NAME=FLAGS, with a new name of letters, digits, _ and -")
    return name, tuple(shlex.split(flags))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/compare", description=__doc__, epilog=EPILOG,
                                     allow_abbrev=False,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    places.add_options(parser)
    add = parser.add_argument
    add("--groups", metavar="LIST", type=some_of(GROUPS), help="see below (default: all)")
    add("--figures", metavar="LIST", type=places.names,
        help="two-rank figures of your own choice, as PATTERN:SIZE; no groups then, unless named")
    add("--transports", metavar="LIST", type=some_of(transports.NAMES),
        help=f"any of {', '.join(transports.NAMES)} (default: all that apply); "
             f"'{transports.LIMIT}' is the medium's own limit")
    add("--variant", metavar="NAME=FLAGS", type=variant, action="append", default=[],
        help="also run vbuf's BTL with these further mpirun flags; may be repeated")
    add("--pml-variant", metavar="NAME=FLAGS", type=variant, action="append", default=[],
        help="the same for vbuf's PML")
    add("--rounds", metavar="N", type=positive(int), default=5, help="(default: 5)")
    add("--seconds", metavar="S", type=positive(float),
        help="time for each figure in each round (default: 0.1; 0.6 in the lab)")
    add("--timeout", metavar="S", type=positive(float),
        help="a job that lasts longer has hung (default: by the size of the job)")
    add("--output", metavar="DIR", type=Path,
        help="for report.md, results.csv, plot.svg, errors.log and callgrind profiles "
             "(default: build/compare-host, -lab or -hosts)")
    options = parser.parse_args()
    options.groups = options.groups or ([] if options.figures else list(GROUPS))
    variants = options.pml_variant + options.variant
    if len(dict(variants)) < len(variants):
        parser.error("two variants have the same name")
    for name in options.transports or []:
        if name not in transports.FLAGS[places.kind_of(options)]:
            parser.error(f"{name} takes no part with --{places.kind_of(options)}")
    return options


def choose_transports(options: argparse.Namespace,
                      place: places.Place) -> list[transports.Transport]:
    wanted, missing = options.transports or transports.FLAGS[place.kind], transports.missing_peers()
    for name in set(wanted) & set(missing):
        print(f"This Open MPI has no {name}; leaving it out", file=sys.stderr)
    chosen = [transports.named(place, name) for name in wanted if name not in missing]
    for base, variants in (transports.PML, options.pml_variant), (transports.BTL, options.variant):
        chosen += [transports.vbuf(place, base, name, flags) for name, flags in variants]
    if not chosen:
        raise places.Failure("no transport is left to measure")
    return sorted(chosen, key=lambda transport: (not transport.is_pml, not transport.is_vbuf))


def main() -> int:
    options = parse_options()
    kind = places.kind_of(options)
    counts = "counts" in options.groups
    programs = ["mpibench", "memory", *(["instructions"] if counts else [])]
    packages = [*(["valgrind"] if counts else []), *(["perftest"] if kind != "host" else []),
                *(["hpcc", "lammps"] if "programs" in options.groups and kind != "lab" else [])]
    needs_vbuf = bool(options.variant or options.pml_variant or not options.transports
                      or {transports.PML, transports.BTL} & set(options.transports))
    output = (options.output or places.SOURCE / f"build/compare-{kind}").resolve()

    with places.prepared(options, programs, packages, needs_vbuf) as place:
        chosen = choose_transports(options, place)
        groups = [group for name in options.groups if (group := GROUPS[name](place)).jobs]
        if options.figures:
            groups.append(plain("Chosen figures",
                                Job("figures", "mpibench", tuple(options.figures))))
        if not groups:
            raise places.Failure(f"{', '.join(options.groups)} cannot run on {place.description}; "
                                 "see --help")
        output.mkdir(parents=True, exist_ok=True)
        runner = Runner(place, options.seconds, options.timeout, output)
        tables = Tables(Results(), [transport.name for transport in chosen],
                        [transport.name for transport in chosen if transport.is_vbuf],
                        transports.RIVALS[kind],
                        [transport.name for transport in chosen if transport.is_pml])
        preface = report.method(runner, tables, options.rounds)
        try:
            runner.run([job for group in groups for job in group.jobs], chosen, options.rounds,
                       tables.results)
        except KeyboardInterrupt:
            preface += "\n- The run was interrupted: there are fewer rounds or figures."
            raise
        finally:
            print(report.write(output, preface, groups, tables))
            print(f"\nThe report is in {output}", file=sys.stderr)
    return int(any(listed and name in tables.vbufs
                   for (_, name), listed in tables.results.failures.items()))


if __name__ == "__main__":
    places.run_command("bench/compare", main)
