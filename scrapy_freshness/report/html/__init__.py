"""The report: one HTML page with inline SVG and CSS, no script and no network."""

from scrapy_freshness.report.html.page import render

__all__ = ["render"]
