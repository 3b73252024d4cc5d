"""Charts as data, which templates/chart.svg draws for the report and for the simulator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""
    scale: Callable[[float], float] = float

    def place(self, value: float) -> float:
        """Return where a value lies on the axis, from 0 to 1."""
        low, high = self.scale(self.low), self.scale(self.high)
        return (self.scale(min(max(value, self.low), self.high)) - low) / (high - low)


def linear(low: float, high: float, label: Callable[[float], str], title: str = "") -> Axis:
    """Make a linear axis, widened to round numbers."""
    span = high - low or 1.0
    unit = 10 ** math.floor(math.log10(span / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    values = [number * step for number in range(first, last + 1)]
    return Axis(values[0], values[-1], [(value, label(value)) for value in values], title)


def logarithmic(low: float, high: float, title: str) -> Axis:
    """Make a logarithmic axis that shows at least two powers of ten."""
    last = round(math.log10(high))
    first = min(round(math.log10(low)), last - 1)
    powers = range(first, last + 1, math.ceil((last - first) / 5))
    ticks = [(10.0**power, f"{10.0**power:,.{max(0, -power)}f}") for power in powers]
    return Axis(min(low / 1.2, 10.0**first), max(high * 1.2, 10.0**last), ticks, title, math.log)


class Mark(NamedTuple):
    x: float
    y: float
    tip: str = ""
    radius: float = 0.0  # of its dot
    bottom: float = 0.0  # of its bar


@dataclass(frozen=True)
class Series:
    name: str  # for the legend
    style: str  # CSS classes
    marks: Sequence[Mark]
    line: bool = False
    bars: bool = False


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)

    def level(self, name: str, y: float) -> Series:
        """Make a level guide line across the chart."""
        return Series(name, "guide", [Mark(self.x.low, y), Mark(self.x.high, y)], line=True)
