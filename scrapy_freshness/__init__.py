"""A recrawl scheduler for Scrapy. Enable it with `ADDONS = {"scrapy_freshness.Addon": 500}`."""

from scrapy_freshness.addon import Addon

__all__ = ["Addon"]
