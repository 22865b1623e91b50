"""Figures against message size, as an SVG whose colours suit a light page and a dark one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 400, 280
LEFT, RIGHT, TOP, BOTTOM = 44, 372, 36, 232
INK = "#767d86"
# The dashes tell the lines apart without colour.
STROKES = (("#2f81f7", "none"), ("#d9700f", "6 4"))


@dataclass(frozen=True)
class Panel:
    title: str
    # By name, then by size.
    lines: Mapping[str, Mapping[int, float]]
    logarithmic: bool


def size_label(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size / 1024**power:g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _ticks(panel: Panel) -> list[float]:
    """Round figures that enclose every point."""
    values = [value for line in panel.lines.values() for value in line.values()]
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values)))
    if panel.logarithmic:
        return [10.0**power for power in range(low, high + 2)]
    steps = (factor * 10.0 ** (high - 1) for factor in (2, 5, 10, 20))
    step = next(step for step in steps if max(values) <= 6 * step)
    return [step * number for number in range(math.ceil(max(values) / step) + 1)]


def _text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def _panel(panel: Panel) -> Iterator[str]:
    sizes = sorted({size for line in panel.lines.values() for size in line})
    ticks = _ticks(panel)

    def x_of(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / sizes[0], sizes[-1] / sizes[0])

    def y_of(value: float) -> float:
        if panel.logarithmic:
            return BOTTOM - (BOTTOM - TOP) * math.log(value / ticks[0], ticks[-1] / ticks[0])
        return BOTTOM - (BOTTOM - TOP) * value / ticks[-1]

    yield _text(LEFT, TOP - 16, panel.title, "start", ' font-size="14" font-weight="bold"')
    for tick in ticks:
        yield f'<path d="M{LEFT} {y_of(tick):.0f}H{RIGHT}" stroke="{INK}" opacity=".3"/>'
        yield _text(LEFT - 8, y_of(tick) + 4, f"{tick:g}", "end")
    for size in sizes:
        yield _text(x_of(size), BOTTOM + 18, size_label(size))
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 38, "Message size")
    for number, (name, line) in enumerate(panel.lines.items()):
        colour, dashes = STROKES[number]
        pen = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        points = [(f"{x_of(size):.1f}", f"{y_of(value):.1f}") for size, value in line.items()]
        yield f'<polyline points="{" ".join(map(",".join, points))}" {pen}/>'
        for x, y in points:
            yield f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>'
        key = TOP + 11 + 15 * number
        yield f'<path d="M{LEFT + 8} {key}h26" {pen}/>'
        yield _text(LEFT + 40, key + 4, name, "start", f' fill="{colour}"')


def draw(panels: Sequence[Panel]) -> str:
    width = WIDTH * len(panels)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}"'
        f' viewBox="0 0 {width} {HEIGHT}" font-family="sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(', '.join(panel.title for panel in panels))}, by message size</title>",
    ]
    for number, panel in enumerate(panels):
        lines += [f'<g transform="translate({WIDTH * number})">', *_panel(panel), "</g>"]
    return "\n".join([*lines, "</svg>", ""])
