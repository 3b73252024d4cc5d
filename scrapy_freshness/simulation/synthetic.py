"""A seeded site whose pages change as real ones do: unevenly, together, and more when young."""

import math
from typing import NamedTuple

import numpy as np

from scrapy_freshness.simulation.trace import Life, Trace
from scrapy_freshness.units import DAY

_START = 1_767_225_600.0  # 2026-01-01
_SPREAD = 1.2  # of the logarithm of the rates within a section
_MASS_EDIT_REACH = 0.7
_YOUTH_DAYS = 3.0


class _Section(NamedTuple):
    """The pages under one path, and how they change. Times are in days."""

    path: str
    share: float
    between_changes: float  # for its median page
    between_mass_edits: float = math.inf
    lifetime: float = math.inf
    early_changes: float = 0.0


_SECTIONS = (
    _Section("offers", 0.05, 4, lifetime=120),
    _Section("products/tools", 0.2, 30, between_mass_edits=90, lifetime=700),
    _Section("products/books", 0.2, 90, lifetime=1500),
    _Section("news", 0.15, 400, lifetime=200, early_changes=2),
    _Section("docs", 0.2, 150, between_mass_edits=40),
    _Section("archive", 0.2, 1500),
)


def synthetic_trace(pages: int, seconds: float, seed: int) -> Trace:
    """Make a site of `pages` pages. New ones take the place of those that are deleted."""
    rng, days = np.random.default_rng(seed), seconds / DAY
    sizes = rng.multinomial(pages, [section.share for section in _SECTIONS])
    lives: list[Life] = []
    for section, size in zip(_SECTIONS, sizes, strict=True):
        mass_edits = _poisson_times(rng, 1 / section.between_mass_edits, 0, days)
        for _ in range(size):
            created = 0.0
            while created < days:
                deleted = created + section.lifetime * rng.exponential()
                changes = _changes(rng, section, mass_edits, created, min(deleted, days))
                times = [_START + DAY * day for day in (created, *changes, deleted)]
                url = f"https://site.example/{section.path}/{len(lives)}"
                lives.append(Life(url, times[0], times[1:], times[-1]))
                created = deleted
    return Trace(f"A synthetic site (seed {seed})", lives, _START, _START + seconds)


def _changes(
    rng: np.random.Generator, section: _Section, mass_edits: list[float], start: float, end: float
) -> list[float]:
    days = _poisson_times(rng, rng.lognormal(0, _SPREAD) / section.between_changes, start, end)
    days += [day for day in mass_edits if rng.random() < _MASS_EDIT_REACH]
    if start:
        days += (start + rng.exponential(_YOUTH_DAYS, rng.poisson(section.early_changes))).tolist()
    return sorted(day for day in days if start < day < end)


def _poisson_times(rng: np.random.Generator, rate: float, start: float, end: float) -> list[float]:
    return list(rng.uniform(start, end, rng.poisson(rate * (end - start))))
