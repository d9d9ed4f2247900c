"""Stacked bars, laid out in percentages so that their text keeps its size at any width."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

TOP, HEIGHT = 8, 170
MOST_LABELS = 7
Number = int | Decimal


@dataclass(frozen=True)
class Part:
    """One segment of a bar. `said` describes it in words, and `url` is where it links to."""

    value: Number
    tone: str
    said: str
    url: str


@dataclass(frozen=True)
class Chart:
    """A chart that is ready for its template, with the coordinates as SVG attribute values."""

    # A tick is a gridline's y and text. A box is a part with its x, y, width and height. A label is
    # its x and text. A legend entry is a tone and its text.
    ticks: list[tuple[str, str]]
    boxes: list[tuple[Part, str, str, str, str]]
    labels: list[tuple[str, str]]
    legend: list[tuple[str, str]]

    @property
    def outlines(self) -> list[tuple[str, str]]:
        """Each tone with all its boxes as one SVG path, for a picture that is 100 units wide."""
        paths: dict[str, str] = defaultdict(str)
        for part, x, y, width, height in self.boxes:
            paths[part.tone] += f"M{x[:-1]} {y}h{width[:-1]}v{height}h-{width[:-1]}z"
        return list(paths.items())


def stacked(
    columns: Sequence[tuple[str, list[Part]]],
    legend: list[tuple[str, str]],
    shown: Callable[[Number], str],
    *,
    least_step: Decimal,
) -> Chart:
    """Lay out one stacked bar for each column, which is given as its label and its parts.

    `shown` formats a gridline's value, and gridlines are at least `least_step` apart.
    """
    highest = max(sum(part.value for part in parts) for _, parts in columns)
    step = _round_step(max(least_step, Decimal(highest) / 4))
    lines = max(1, math.ceil(highest / step))
    scale, slot = HEIGHT / float(step * lines), 100 / len(columns)
    boxes = []
    for index, (_, parts) in enumerate(columns):
        y = float(TOP + HEIGHT)
        for part in (part for part in parts if part.value > 0):
            y -= (height := float(part.value) * scale)
            place = (f"{(index + 0.15) * slot:.2f}%", f"{y:.1f}", f"{0.7 * slot:.2f}%")
            boxes.append((part, *place, f"{max(1, height):.1f}"))
    every = math.ceil(len(columns) / MOST_LABELS)
    return Chart(
        [(f"{TOP + HEIGHT * (1 - n / lines):.1f}", shown(step * n)) for n in range(lines + 1)],
        boxes,
        [
            (f"{(n + 0.5) * slot:.2f}%", name)
            for n, (name, _) in enumerate(columns)
            if n % every == 0
        ],
        legend,
    )


def _round_step(least: Decimal) -> Decimal:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = Decimal(10) ** least.adjusted()
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
