"""The comparison's arithmetic, on figures that can be checked by hand."""
import unittest
from collections import Counter
from xml.etree import ElementTree

from groups import Goal, growth_with_depth, hit_rate, overlap_verdicts
from measure import Job, Results, Sample, rotated, takes_part
from plot import plot
from tables import Tables, routes, with_spread
from transports import Transport

JOB = Job("job", "mpibench", ("latency:8", "bandwidth:4096"))


def tables_of(latency: dict[str, list[float]], bandwidth: dict[str, list[float]]) -> Tables:
    results = Results()
    for figure, unit, measured in zip(JOB.figures, ("us", "MB/s"), (latency, bandwidth)):
        for name, values in measured.items():
            results.samples[JOB, figure, name] = [Sample(number, value, unit, Counter())
                                                  for number, value in enumerate(values)]
    return Tables(results, ["vbuf", "vader", "ucx", "tcp"], ["vbuf"], ["vader", "ucx"])


def pml_tables(job: Job, **values: list[float]) -> Tables:
    """For each transport, one value for each figure of the job."""
    results = Results()
    for name, measured in values.items():
        results.commands[job, name] = ""
        for figure, value in zip(job.figures, measured):
            results.samples[job, figure, name] = [Sample(1, value, "us", Counter())]
    return Tables(results, list(values), ["pml", "btl"], ["ucx"], ["pml"])


class Pml(unittest.TestCase):
    def test_each_front_end_has_its_own_goal(self) -> None:
        tables = pml_tables(JOB, pml=[1, 2], btl=[2, 2], ucx=[2, 4])
        goal = Goal(1, leads={"latency:8": 2})
        self.assertNotIn("btl", goal.verdicts(tables.pml, [JOB]))
        self.assertTrue(goal.verdicts(tables.pml, [JOB]).endswith("2 or more: met."))
        self.assertTrue(goal.verdicts(tables.btl, [JOB]).endswith("2 or more: MISSED."))

    def test_overlap_is_held_against_the_usual_time(self) -> None:
        job = Job("overlap", "mpibench", ("send-usual:8", "send-overlap:8"))

        def verdict(*times: float) -> str:
            return overlap_verdicts(pml_tables(job, pml=list(times)), job, "usual")

        self.assertIn("at most 350 us: met", verdict(100, 350))
        self.assertIn("MISSED", verdict(100, 351))
        self.assertIn("no verdict", verdict(100))

    def test_growth_needs_every_depth(self) -> None:
        job = Job("deep", "mpibench", tuple(f"posted-tags:{10 ** power}" for power in range(6)))
        tables = pml_tables(job, pml=[2, 1, 2, 2, 3, 2], ucx=[1, 1, 9])
        self.assertRegex(growth_with_depth(tables, [job]), r"posted-tags +\| +1.50 \| +- \|")

    def test_deep_queues_are_not_for_ob1(self) -> None:
        job = Job("deep", "mpibench", (), deep=True)
        transports = [Transport("pml", (), True, True), Transport("btl", (), True),
                      Transport("vader", ()), Transport("ucx", ())]
        self.assertEqual([each.name for each in transports if takes_part(job, each, 0)],
                         ["pml", "ucx"])


class Statistics(unittest.TestCase):
    def setUp(self) -> None:
        self.tables = tables_of({"vbuf": [1, 90, 2], "vader": [8] * 3, "ucx": [16], "tcp": [0.5]},
                                {"vbuf": [90], "vader": [50], "ucx": [100, 100, 1]})

    def test_ratio_is_taken_within_each_round(self) -> None:
        drifting = tables_of({"vbuf": [1, 10, 40], "ucx": [2, 5, 80]}, {})
        self.assertEqual(drifting.ratio(JOB, "latency:8", "vbuf"), 2)

    def test_ratio_is_a_median_and_to_the_best_rival(self) -> None:
        self.assertEqual(self.tables.ratio(JOB, "latency:8", "vbuf"), 4)
        self.assertEqual(self.tables.ratio(JOB, "bandwidth:4096", "vbuf"), 0.9)

    def test_a_target_needs_both_the_mean_and_the_worst(self) -> None:
        verdict = self.tables.ratio_verdicts([JOB], 0.9, 1.3)
        self.assertIn("geometric mean 1.897, worst 0.900 (bandwidth, 4 KiB)", verdict)
        self.assertTrue(verdict.endswith("met."))
        self.assertIn("MISSED", self.tables.ratio_verdicts([JOB], 0.95, 1.3))
        self.assertIn("MISSED", self.tables.ratio_verdicts([JOB], 0.9, 1.9))

    def test_a_bound(self) -> None:
        self.assertTrue(self.tables.bound_verdicts(JOB, "latency:8", 2).endswith("met."))
        self.assertIn("MISSED", self.tables.bound_verdicts(JOB, "latency:8", 1.9))

    def test_a_missing_figure_gives_no_verdict(self) -> None:
        tables = tables_of({"vbuf": [1], "ucx": [9]}, {"ucx": [9]})
        self.assertIn("no verdict", tables.ratio_verdicts([JOB], 0.9))

    def test_a_win_over_a_failed_rival_says_so(self) -> None:
        tables = tables_of({"vbuf": [1], "ucx": [9]}, {"vbuf": [9], "ucx": [1]})
        self.assertIn("without vader", tables.ratio_verdicts([JOB], 0.9))
        self.assertNotIn("without", self.tables.ratio_verdicts([JOB], 0.9))

    def test_samples_are_parted_by_distance_only_if_it_changed(self) -> None:
        def parted(*distances: tuple[int, int]) -> list[list[float]]:
            results = Results()
            results.samples[JOB, "latency:8", "vbuf"] = [
                Sample(1, value, "us", Counter(least_distance_ns=least, most_distance_ns=most))
                for value, (least, most) in enumerate(distances)]
            return [part.values(JOB, "latency:8", "vbuf")
                    for part in results.by_distance().values()]
        self.assertEqual(parted((70, 80), (280, 300), (75, 290), (0, 0), (72, 90)), [[0, 4], [1]])
        self.assertEqual(parted((70, 80), (100, 900)), [])
        self.assertEqual(parted((0, 0)), [])

    def test_spread(self) -> None:
        self.assertEqual(with_spread([0.19, 0.2, 0.23]), "0.200 ±10%")

    def test_counters(self) -> None:
        self.assertEqual(hit_rate(Counter(cache_operations=200, cache_misses=1)), "99.50%: met")
        self.assertEqual(hit_rate(Counter(cache_operations=100, cache_misses=1)), "99.00%: MISSED")
        self.assertEqual(routes(Counter(messages=100, shm_slot_messages=1, shm_get_messages=99,
                                        shm_get_bytes=999)), "shm get")

    def test_every_transport_goes_first_in_turn(self) -> None:
        transports = [Transport(name, ()) for name in "abc"]
        self.assertEqual([rotated(transports, turn)[0].name for turn in range(4)], list("abca"))

    def test_plot(self) -> None:
        svg = ElementTree.fromstring(plot({"a<b": [(8, 1), (64, 10)], "failed": []}, {}))
        self.assertEqual(svg.findall("{*}polyline")[0].get("points"), "60,300 400,175")


if __name__ == "__main__":
    unittest.main()
