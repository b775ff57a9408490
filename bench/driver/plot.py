"""Latency and bandwidth against size, as a small SVG with logarithmic axes."""
import math
from collections.abc import Mapping, Sequence
from html import escape

from tables import size_text

Curves = Mapping[str, Sequence[tuple[int, float]]]  # by transport: (size, value)
COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#555555", "#56b4e9"]
LEFT, TOP, WIDTH, HEIGHT, PANEL = 60, 50, 340, 250, 430


def text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(left: int, title: str, curves: Curves, colours: Mapping[str, str]) -> list[str]:
    sizes = sorted({size for curve in curves.values() for size, _ in curve})
    values = [value for curve in curves.values() for _, value in curve]
    if len(sizes) < 2:
        return []
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1

    def x(size: int) -> float:
        return left + WIDTH * math.log(size / sizes[0], sizes[-1] / sizes[0])

    def y(value: float) -> float:
        return TOP + HEIGHT * (high - math.log10(value)) / (high - low)

    parts = [text(left + WIDTH / 2, TOP - 10, title)]
    for value in (10.0 ** power for power in range(low, high + 1)):
        parts += [f'<path d="M{left} {y(value):.0f}h{WIDTH}" stroke="#ddd"/>',
                  text(left - 6, y(value) + 4, f"{value:,.10g}", 'text-anchor="end"')]
    for size in sizes[::-2]:
        parts += [f'<path d="M{x(size):.0f} {TOP}v{HEIGHT}" stroke="#ddd"/>',
                  text(x(size), TOP + HEIGHT + 16, size_text(size))]
    for name, curve in curves.items():
        points = " ".join(f"{x(size):.0f},{y(value):.0f}" for size, value in curve)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colours[name]}" '
                     'stroke-width="2"/>')
    return parts


def plot(latency: Curves, bandwidth: Curves) -> str:
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(latency)}
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * PANEL} {TOP + HEIGHT + 30}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(text(LEFT + 95 * i, 18, f"— {name}", f'fill="{colour}" font-weight="bold"')
          for i, (name, colour) in enumerate(colours.items())),
        *panel(LEFT, "Latency (us)", latency, colours),
        *panel(LEFT + PANEL, "Bandwidth (MB/s)", bandwidth, colours),
        "</svg>\n"])
