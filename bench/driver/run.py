"""Installs what is missing, builds vbuf, and prints the latency and bandwidth of its PML, with the
link that carried each size, beside those of Open MPI's own default. bench/compare sets it beside
other transports."""
import argparse
import sys

import places
import transports
from groups import K, M, figures
from measure import Job, Results, Runner
from tables import Tables, routes, size_text, table
from transports import DEFAULT, PML

SIZES = [8, 256, 4 * K, 64 * K, M]


def main() -> int:
    parser = argparse.ArgumentParser("bench/run", description=__doc__, allow_abbrev=False)
    places.add_options(parser)
    options = parser.parse_args()
    job = Job("latency and bandwidth", "mpibench", figures(latency=SIZES, bandwidth=SIZES),
              ("--counters",))
    results = Results()
    with places.prepared(options, ["mpibench"]) as place:
        Runner(place).run([job], [transports.named(place, PML), DEFAULT], 1, results)
    sys.stderr.writelines(results.errors)
    if results.failures[job, PML]:
        raise places.Failure(f"the benchmark {results.failures[job, PML][0]}")

    names = [PML, DEFAULT.name]
    tables = Tables(results, names, [PML], [])
    rows = [[size_text(size),
             *(tables.cell(job, f"{pattern}:{size}", name)
               for pattern in ("latency", "bandwidth") for name in names),
             routes(results.samples[job, f"latency:{size}", PML][0].counters)] for size in SIZES]
    print(f"\nvbuf (--mca pml vbuf) and Open MPI's default, between two ranks on "
          f"{place.description}\n")
    print(table(["Size", "Latency (us)", "Default", "Bandwidth (MB/s)", "Default",
                 "vbuf's link and route"], rows))
    if place.kind == "lab":
        print("\nvbuf is held to one RDMA rail here, while the default may use shared memory.")
    return 0


if __name__ == "__main__":
    places.run_command("bench/run", main)
