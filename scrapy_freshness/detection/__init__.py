"""Tells a meaningful change from noise: bytes -> regions -> differences -> verdict."""

from scrapy_freshness.detection.detector import Detector, Verdict
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.explanation import explain
from scrapy_freshness.detection.selectors import Selectors
from scrapy_freshness.detection.site import NoisyRegion, Site
from scrapy_freshness.detection.steady_rows import steady_data, steady_lines
from scrapy_freshness.detection.volatile import ages_in

__all__ = [
    "Detector",
    "Document",
    "NoisyRegion",
    "Selectors",
    "Site",
    "Verdict",
    "ages_in",
    "explain",
    "steady_data",
    "steady_lines",
]
