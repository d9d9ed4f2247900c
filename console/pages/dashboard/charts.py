"""Stacked bars, laid out in percentages so that their text keeps its size at any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

TOP, HEIGHT = 8, 170
MOST_LABELS = 7
Number = int | Decimal


@dataclass(frozen=True)
class Part:
    value: Number
    tone: str
    said: str
    url: str


@dataclass(frozen=True)
class Chart:
    # Each gridline's height and label; each part's x, y, width and height; each label's x.
    ticks: list[tuple[str, str]]
    boxes: list[tuple[Part, str, str, str, str]]
    labels: list[tuple[str, str]]
    legend: list[tuple[str, str]]


def stacked(
    columns: Sequence[tuple[str, list[Part]]],
    legend: list[tuple[str, str]],
    shown: Callable[[Number], str],
    *,
    least_step: Decimal,
) -> Chart:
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
    power = Decimal(10) ** least.adjusted()
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
