"""Reads weights, traffic and query logs as spreadsheets and analytics tools save them."""

from scrapy_freshness.importance.sheets.contents import PageWeights, Queries, read_file

__all__ = ["PageWeights", "Queries", "read_file"]
