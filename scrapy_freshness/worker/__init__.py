"""One crawl's side of the add-on, which its scheduler and middlewares share."""

from scrapy_freshness.worker.worker import Worker

__all__ = ["Worker"]
