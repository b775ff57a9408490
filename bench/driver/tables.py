"""Turns results into Markdown tables that also read well in a terminal."""
from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from measure import Job, Results

SIZED_BY_DEPTH = ("ordered", "posted", "unexpected")
Column = Callable[[Counter[str]], str]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is set left, the others right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in [header, rule, *rows])


def number(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:.2f} M"
    return f"{value:,.0f}" if value >= 99.95 or value == int(value) else f"{value:#.3g}"


def size_text(size: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale and size % scale == 0:
            return f"{size // scale} {unit}"
    return f"{size} B"


def row_name(job: Job, figure: str) -> str:
    pattern, _, size = figure.partition(":")
    if size.isdigit():
        size = f"{int(size):,} deep" if pattern.startswith(SIZED_BY_DEPTH) else size_text(int(size))
    parts = [pattern, size, job.label]
    return ", ".join(filter(None, parts))


def with_spread(values: Sequence[float]) -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(values)
    if len(values) == 1 or median == 0:
        return number(median)
    return f"{number(median)} ±{(max(values) - min(values)) / 2 / median:.0%}"


def met(holds: bool) -> str:
    return "met" if holds else "MISSED"


@dataclass
class Tables:
    results: Results
    transports: list[str]
    vbufs: list[str]  # vbuf and its variants
    rivals: list[str]
    pmls: list[str] = field(default_factory=list)  # those of vbufs that are the PML

    @property
    def pml(self) -> Tables:
        """Gives verdicts on the PML only, whose targets are not the BTL's."""
        return replace(self, vbufs=self.pmls)

    @property
    def btl(self) -> Tables:
        return replace(self, vbufs=[name for name in self.vbufs if name not in self.pmls])

    def cell(self, job: Job, figure: str, transport: str) -> str:
        values = self.results.values(job, figure, transport)
        failures = self.results.failures[job, transport]
        if values:
            return with_spread(values) + ("*" if failures else "")
        return failures[0].split()[0] if failures else "-"

    def ratio(self, job: Job, figure: str, vbuf: str) -> float | None:
        """To the best rival; above 1, vbuf leads."""
        return min((lead for rival in self.rivals
                    if (lead := self.results.lead(job, figure, vbuf, rival))), default=None)

    def figures(self, jobs: Sequence[Job], ratios: bool = True) -> str:
        shown = [name for name in self.transports
                 if any((job, name) in self.results.commands for job in jobs)]
        rated = self.vbufs if ratios else []
        rows = [[row_name(job, figure), self.results.unit(job, figure),
                 *(self.cell(job, figure, name) for name in shown),
                 *(f"{ratio:.2f}" if (ratio := self.ratio(job, figure, name)) else "-"
                   for name in rated)]
                for job in jobs for figure in job.figures]
        return table(["Figure", "Unit", *shown, *(f"{name} ratio" for name in rated)], rows)

    def ratio_verdicts(self, jobs: Sequence[Job], least: float, mean: float | None = None) -> str:
        target = (f"mean {mean:g} or more, " if mean else "") + f"none under {least:g}"
        absent = [rival for rival in self.rivals if not all(
            self.results.values(job, figure, rival) for job in jobs for figure in job.figures)]
        caveat = f", but without {' and '.join(absent)} for some figures" if absent else ""
        lines = []
        for name in self.vbufs:
            ratios = {row_name(job, figure): self.ratio(job, figure, name)
                      for job in jobs for figure in job.figures}
            known = {row: ratio for row, ratio in ratios.items() if ratio}
            if len(known) < len(ratios):
                lines.append(f"- {name}: no verdict, since {len(ratios) - len(known)} of "
                             f"{len(ratios)} figures have no ratio.")
                continue
            worst = min(known, key=known.__getitem__)
            geometric = statistics.geometric_mean(known.values())
            holds = known[worst] >= least and geometric >= (mean or 0)
            lines.append(f"- {name}: geometric mean {geometric:.3f}, worst {known[worst]:.3f} "
                         f"({worst}). Target: {target}: {met(holds)}{caveat}.")
        return "\n".join(lines)

    def lead_verdicts(self, job: Job, figure: str, least: float) -> str:
        absent = [rival for rival in self.rivals if not self.results.values(job, figure, rival)]
        caveat = f", but without {' and '.join(absent)}" if absent else ""
        lines = []
        for name in self.vbufs:
            start = f"- {name}, {row_name(job, figure)}"
            if ratio := self.ratio(job, figure, name):
                lines.append(f"{start}: ratio {ratio:.3f}. Target: {least:g} or more: "
                             f"{met(ratio >= least)}{caveat}.")
            else:
                lines.append(f"{start}: no verdict, since it has no ratio.")
        return "\n".join(lines)

    def bound_verdicts(self, job: Job, figure: str, most: float | None) -> str:
        lines = []
        for name in self.vbufs:
            own = self.results.median(job, figure, name)
            start = f"- {name}, {row_name(job, figure)}"
            if own is None or most is None:
                lines.append(f"{start}: no verdict, since a figure is missing.")
            else:
                lines.append(f"{start}: {number(own)}. Target: at most {number(most)} "
                             f"{self.results.unit(job, figure)}: {met(own <= most)}.")
        return "\n".join(lines)

    def counters(self, jobs: Sequence[Job], columns: Mapping[str, Column]) -> str:
        rows = []
        for name in self.vbufs:
            for job in jobs:
                for figure in job.figures:
                    samples = self.results.samples[job, figure, name]
                    absent = self.cell(job, figure, name)
                    cells = [column(samples[0].counters) if samples else absent
                             for column in columns.values()]
                    rows.append([f"{name}: {row_name(job, figure)}", *cells])
        return table(["Figure", *columns], rows) if rows else ""


def routes(counters: Counter[str]) -> str:
    """The links and routes that carried a twentieth of the messages or more, busiest first."""
    used = [name.removesuffix("_messages").replace("_", " ")
            for name, count in counters.most_common()
            if name.startswith(("shm_", "verbs_")) and name.endswith("_messages")
            and 20 * count >= counters["messages"]]
    return ", ".join(used) or "none"
