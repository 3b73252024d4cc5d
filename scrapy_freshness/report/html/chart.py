"""Small SVG charts. Positions are percentages, so text keeps its size at any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from scrapy_freshness.report.html.markup import tag

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""
    scale: Callable[[float], float] = float

    def place(self, value: float) -> float:
        """From 0 to 100."""
        low, high = self.scale(self.low), self.scale(self.high)
        return 100 * (self.scale(min(max(value, self.low), self.high)) - low) / (high - low)


def linear(low: float, high: float, label: Callable[[float], str], title: str = "") -> Axis:
    """Widened to round numbers."""
    span = high - low or 1.0
    unit = 10 ** math.floor(math.log10(span / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    values = [number * step for number in range(first, last + 1)]
    return Axis(values[0], values[-1], [(value, label(value)) for value in values], title)


def logarithmic(low: float, high: float, title: str) -> Axis:
    """Wide enough to show two powers of ten."""
    last = round(math.log10(high))
    first = min(round(math.log10(low)), last - 1)
    powers = range(first, last + 1, math.ceil((last - first) / 5))
    ticks = [(10.0**power, f"{10.0**power:,.{max(0, -power)}f}") for power in powers]
    return Axis(min(low / 1.2, 10.0**first), max(high * 1.2, 10.0**last), ticks, title, math.log)


class Chart:
    """A `style` is a class of report.css. A mark with a `name` is in the legend."""

    def __init__(self, description: str, x: Axis, y: Axis) -> None:
        self._description, self._x, self._y = description, x, y
        self._marks: list[Element] = []
        self._legend: list[Element] = []

    def line(self, points: Iterable[Point], style: str, name: str = "") -> None:
        path = " ".join(f"{self._x.place(x):.2f},{100 - self._y.place(y):.2f}" for x, y in points)
        line = tag("polyline", points=path, class_=style)
        self._marks.append(tag("svg", line, viewBox="0 0 100 100", preserveAspectRatio="none"))
        self._name(name, f"stroke {style}")

    def dots(
        self, points: Iterable[tuple[float, float, float, str]], style: str, name: str = ""
    ) -> None:
        """Each has a radius and a tooltip too."""
        dots = (
            tag(
                "circle", tip and tag("title", tip), cx=self._left(x), cy=self._top(y), r=f"{r:.1f}"
            )
            for x, y, r, tip in points
        )
        self._marks.append(tag("g", *dots, class_=style))
        self._name(name, f"dot {style}")

    def bars(self, spans: Sequence[tuple[float, float, str]], style: str, name: str) -> None:
        """From a bottom to a top, with a tooltip, at x = 0, 1, 2 and so on."""
        width = 0.76 * 100 / (self._x.high - self._x.low)
        bars = (
            tag(
                "rect",
                tag("title", tip),
                x=f"{self._x.place(x) - width / 2:.2f}%",
                y=self._top(top),
                width=f"{width:.2f}%",
                height=f"{self._y.place(top) - self._y.place(bottom):.2f}%",
            )
            for x, (bottom, top, tip) in enumerate(spans)
            if top > bottom
        )
        self._marks.append(tag("g", *bars, class_=style))
        self._name(name, style)

    def figure(self) -> Element:
        grid = []
        for value, label in self._y.ticks:
            top = self._top(value)
            grid.append(tag("line", x1=0, x2="100%", y1=top, y2=top))
            grid.append(tag("text", label, x=-8, y=top, dy=4, text_anchor="end"))
        for value, label in self._x.ticks:
            grid.append(tag("text", label, x=self._left(value), y="100%", dy=18))
        plot = tag(
            "svg",
            tag("g", *grid, class_="grid"),
            *self._marks,
            role="img",
            aria_label=self._description,
        )
        return tag(
            "figure",
            tag("figcaption", tag("span", self._y.title, class_="y"), *self._legend),
            tag("div", plot, class_="plot"),
            tag("div", self._x.title, class_="x") if self._x.title else None,
        )

    def _name(self, name: str, style: str) -> None:
        if name:
            self._legend.append(tag("span", tag("i", class_=style), name))

    def _left(self, x: float) -> str:
        return f"{self._x.place(x):.1f}%"

    def _top(self, y: float) -> str:
        return f"{100 - self._y.place(y):.1f}%"
