"""Sends the add-on's signals."""

from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_freshness import signals
from scrapy_freshness.frontier import Visit
from scrapy_freshness.frontier.page import Flag

_SIGNALS = {"new": signals.page_new, "changed": signals.page_changed, "gone": signals.page_gone}


class News:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    def announce(self, visit: Visit, response: Response | None) -> None:
        signal = _SIGNALS.get(visit.status or "")
        if signal is None or visit.passive:
            return
        told = visit.page.has(Flag.GONE) and not visit.undelivered
        if visit.status == "gone" and (told or not visit.known):
            return
        verdict = visit.verdict if visit.verdict and visit.verdict.status == "changed" else None
        self._crawler.signals.send_catch_log(
            signal,
            url=visit.record.url,
            response=response,
            spider=self._crawler.spider,
            size=verdict.size if verdict else 1.0,
            regions=verdict.regions if verdict else (),
        )
