"""The mathematics: change rates, clusters, hints and the allocation of revisits."""

from scrapy_freshness.model.allocation import Objective, age, allocate, allocate_target, freshness
from scrapy_freshness.model.estimator import Explanation, Policy
from scrapy_freshness.model.forecast import Forecast
from scrapy_freshness.model.history import HISTORY, Past, begin, describe, observe, rewind
from scrapy_freshness.model.listing import Listing
from scrapy_freshness.model.reliability import SourceReliability
from scrapy_freshness.model.traits import Traits, host_id

__all__ = [
    "HISTORY",
    "Explanation",
    "Forecast",
    "Listing",
    "Objective",
    "Past",
    "Policy",
    "SourceReliability",
    "Traits",
    "age",
    "allocate",
    "allocate_target",
    "begin",
    "describe",
    "freshness",
    "host_id",
    "observe",
    "rewind",
]
