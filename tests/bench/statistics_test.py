"""The comparison's arithmetic, on figures that can be checked by hand."""
import unittest
from collections import Counter
from xml.etree import ElementTree

from groups import hit_rate
from measure import Job, Results, Sample, rotated
from plot import plot
from tables import Tables, routes, with_spread
from transports import Transport

JOB = Job("job", "mpibench", ("latency:8", "bandwidth:4096"))


def tables_of(latency: dict[str, list[float]], bandwidth: dict[str, list[float]]) -> Tables:
    results = Results()
    for figure, unit, measured in zip(JOB.figures, ("us", "MB/s"), (latency, bandwidth)):
        for name, values in measured.items():
            results.samples[JOB, figure, name] = [Sample(1, v, unit, Counter()) for v in values]
    return Tables(results, ["vbuf", "vader", "ucx", "tcp"], ["vbuf"], ["vader", "ucx"])


class Statistics(unittest.TestCase):
    def setUp(self) -> None:
        self.tables = tables_of({"vbuf": [1, 90, 2], "vader": [8], "ucx": [16], "tcp": [0.5]},
                                {"vbuf": [90], "vader": [50], "ucx": [100, 100, 1]})

    def test_ratio_is_of_medians_and_to_the_best_rival(self) -> None:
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
