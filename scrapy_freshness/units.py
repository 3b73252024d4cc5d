"""Durations and budgets, as users write them and as we show them."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta

MINUTE, HOUR, DAY, WEEK = 60.0, 3600.0, 86_400.0, 604_800.0

_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], MINUTE),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], HOUR),
    **dict.fromkeys(["d", "day", "days"], DAY),
    **dict.fromkeys(["w", "week", "weeks"], WEEK),
}
_TERM = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]*)\s*")
_BUDGET = re.compile(r"(\d[\d_]*(?:\.\d+)?)\s*(%?)\s*/\s*([a-z]+)")


@dataclass(frozen=True)
class Budget:
    """So many revisits, or that share of the pages, for each period or each run."""

    amount: float
    is_share: bool
    period: float | None  # seconds; None for a run

    def allowance(self, pages: int) -> float:
        """Return the revisits of one period. A share is never rounded down to nothing."""
        if not self.is_share:
            return self.amount
        return max(1, math.floor(self.amount * pages + 1e-9)) if self.amount else 0

    def __str__(self) -> str:
        amount = f"{self.amount * 100:g}%" if self.is_share else f"{self.amount:.0f}"
        units = {None: "run", 1.0: "second", MINUTE: "minute", HOUR: "hour", DAY: "day"}
        return f"{amount}/{units.get(self.period, 'week')}"


def parse_budget(value: object) -> Budget:
    match = _BUDGET.fullmatch(str(value).strip().lower())
    if not match or (match[3] != "run" and match[3] not in _SECONDS):
        raise ValueError('write it like "5000/day", "200/hour", "30/minute", "500/run" or "5%/run"')
    if "." in match[1] and not match[2]:
        raise ValueError("write a whole number of revisits, with no thousands separator")
    amount, period = float(match[1]), _SECONDS.get(match[3])
    if match[2] and period is None and amount > 100:
        raise ValueError("a run cannot revisit more than 100% of the pages")
    return Budget(amount / 100 if match[2] else amount, bool(match[2]), period)


def parse_duration(value: object) -> float:
    """Read seconds from a number, a timedelta, or text such as "90s", "12h" or "1d 12h"."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not 0 <= value < math.inf:
            raise ValueError("a duration is finite and not negative")
        return float(value)
    text = str(value).strip()
    terms = _TERM.findall(text.lower())
    units = [unit for _, unit in terms]
    valid = units == [""] or (units and all(unit in _SECONDS for unit in units))
    # A capital M may mean months.
    if not valid or _TERM.sub("", text.lower()) or text.endswith("M"):
        raise ValueError('write seconds, or a number with s, m, h, d or w, such as "12h"')
    return sum(float(number) * _SECONDS.get(unit, 1.0) for number, unit in terms)


def format_duration(seconds: float) -> str:
    for unit, name in ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:,.0f} {name}"
    return "1 second" if round(seconds) == 1 else f"{seconds:.0f} seconds"
