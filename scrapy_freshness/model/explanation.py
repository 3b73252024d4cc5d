"""The model's reasons, as plain data. Rates are changes a second."""

from typing import NamedTuple


class Source(NamedTuple):
    """The hints of one kind from one site, and how they have fared."""

    kind: str
    site: int
    reliability: float  # 0 when hints say nothing about changes, 1 when they say all
    precision: float  # the share of announced changes that revisits confirmed
    recall: float  # the share of the changes found that had been announced
    checks: int  # revisits behind these figures


class Explanation(NamedTuple):
    """Why a page has the rate and the chance of being stale that it has."""

    rate: float
    own_rate: float | None  # from its own revisits alone; None before the first
    cluster: int
    cluster_rate: float
    multipliers: dict[str, float]  # learned effects on its rate, by name
    stale: float
    hint: str | None  # "changed" or "unchanged", when a source has spoken since the last visit
    source: Source | None
