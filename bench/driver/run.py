"""Installs what is missing, builds vbuf, and prints its latency and bandwidth with the link that
carried each size. bench/compare sets it beside other transports."""
import argparse
import sys

import places
import transports
from groups import K, M, figures
from measure import Job, Results, Runner
from tables import number, routes, size_text, table

SIZES = [8, 256, 4 * K, 64 * K, M]


def main() -> int:
    parser = argparse.ArgumentParser("bench/run", description=__doc__, allow_abbrev=False)
    places.add_options(parser)
    options = parser.parse_args()
    job = Job("latency and bandwidth", "mpibench", figures(latency=SIZES, bandwidth=SIZES),
              ("--counters",))
    results = Results()
    with places.prepared(options, ["mpibench"]) as place:
        Runner(place).run([job], [transports.vbuf(place)], 1, results)
    sys.stderr.writelines(results.errors)
    if results.failures[job, "vbuf"]:
        raise places.Failure(f"the benchmark {results.failures[job, 'vbuf'][0]}")

    rows = []
    for size in SIZES:
        latency, = results.samples[job, f"latency:{size}", "vbuf"]
        bandwidth, = results.samples[job, f"bandwidth:{size}", "vbuf"]
        rows.append([size_text(size), number(latency.value), number(bandwidth.value),
                     routes(latency.counters)])
    print(f"\nvbuf between two ranks on {place.description}\n")
    print(table(["Size", "Latency (us)", "Bandwidth (MB/s)", "Link and route"], rows))
    return 0


if __name__ == "__main__":
    places.run_command("bench/run", main)
