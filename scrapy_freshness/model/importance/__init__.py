"""What makes a page matter: links, traffic, and its place in search results.

scipy.sparse is imported where it is used, so that a crawl without weights never waits for it.
"""

from scrapy_freshness.model.importance.expectation import expected_impacts, search_prospects
from scrapy_freshness.model.importance.pagerank import pagerank
from scrapy_freshness.model.importance.search import QueryLog, Rankings, TermCounts
from scrapy_freshness.model.importance.traffic import traffic_weights

__all__ = [
    "QueryLog",
    "Rankings",
    "TermCounts",
    "expected_impacts",
    "pagerank",
    "search_prospects",
    "traffic_weights",
]
