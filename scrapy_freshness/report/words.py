"""Figures in plain words, and text laid out for a terminal."""

import json
import shutil
import textwrap
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from scrapy_freshness.terminal import printable
from scrapy_freshness.units import DAY, format_duration

_YEAR = 365 * DAY
_WIDEST = 100

HINT_SOURCES = {
    "sitemap": "sitemap",
    "feed": "feed",
    "cards": "list pages",
    "unlinked": "lost links",
}


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def more(left_out: int, line: str = "and {} more") -> list[str]:
    """Return the line that ends a shortened list, or no line if nothing was left out."""
    return [line.format(f"{left_out:,}")] if left_out > 0 else []


def join(separator: str, *parts: object) -> str:
    """Join the parts that are not empty or false, such as `pages and f"{pages} failed"`."""
    return separator.join(map(str, filter(None, parts)))


def share(value: float) -> str:
    """Write a percentage, without rounding it to 0% or 100%."""
    if 0 < value < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < value < 1 else f"{value:.1%}".replace(".0%", "%")


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def compact(value: float) -> str:
    """Write a number briefly for an axis, as in 1.5k."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def moment(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def ago(time: float, now: float) -> str:
    return "just now" if now - time < 1 else f"{format_duration(now - time)} ago"


def how_often(per_second: float) -> str:
    if per_second * 100 * _YEAR < 1:
        return "almost never"
    if per_second * 2 * _YEAR < 1:
        return f"every {1 / per_second / _YEAR:.0f} years"
    return "every second" if per_second > 2 / 3 else f"every {format_duration(1 / per_second)}"


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    """Wrap text to the terminal. It breaks only between words, so that a URL can be copied."""
    return textwrap.fill(
        printable(text),
        min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def columns(rows: Iterable[tuple[str, str | list[str]]]) -> str:
    """Lay out labels with their text or lines beside them. Rows without text are left out."""
    filled = [(label, [text] if isinstance(text, str) else text) for label, text in rows if text]
    width = max(len(label) for label, _ in filled) + 2
    return "\n".join(
        paragraph(line, ("" if number else label).ljust(width), " " * width)
        for label, lines in filled
        for number, line in enumerate(lines)
    )


def as_json(data: object) -> str:
    """Write JSON in ASCII, so that no text from a page can steer a terminal. Infinity is null."""
    return json.dumps(msgspec.json.decode(msgspec.json.encode(data)), indent=2)
