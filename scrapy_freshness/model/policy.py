"""What the user asks of a plan."""

from typing import NamedTuple

from scrapy_freshness.model.allocation import Objective


class Policy(NamedTuple):
    objective: Objective
    min_interval: float
    max_interval: float
    target: float  # the share of pages to keep up to date when there is no budget
    continuous: bool
    budgeted: bool = False
    """Then only the order of the pages matters, which bursts tell better than events do."""
