"""What to fetch next, and what a fetch taught us. Joins detection, the model and a store."""

from scrapy_freshness.frontier.frontier import Frontier
from scrapy_freshness.frontier.judge import Reply
from scrapy_freshness.frontier.page import Status
from scrapy_freshness.frontier.visit import Decision, Details, Link, Options, Visit

__all__ = ["Decision", "Details", "Frontier", "Link", "Options", "Reply", "Status", "Visit"]
