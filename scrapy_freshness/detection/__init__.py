"""Tells a meaningful change from noise: bytes -> regions -> differences -> verdict."""

from scrapy_freshness.detection.detector import Detector, Verdict
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.explanation import explain
from scrapy_freshness.detection.selectors import Selectors
from scrapy_freshness.detection.site import NoisyRegion, Site

__all__ = ["Detector", "Document", "NoisyRegion", "Selectors", "Site", "Verdict", "explain"]
