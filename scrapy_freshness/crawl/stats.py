"""The add-on's figures among Scrapy's stats."""

from scrapy.crawler import Crawler

ROLES = {
    "new": "new",
    "revisited": "revisited",
    "entry": "in the entry chain",
    "forced": "forced",
    "unstored": "that cannot be replayed",
}
"""What a page's download counts as: the stats `freshness/requests/<role>`."""


def stat(crawler: Crawler, name: str) -> int:
    return int(crawler.stats.get_value(f"freshness/{name}", 0)) if crawler.stats else 0
