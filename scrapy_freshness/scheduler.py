"""Scrapy's own scheduler, behind a gate: a request for a known page waits for the plan's word."""

import copy
from typing import Self

from scrapy import Request, Spider
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import global_object_name
from twisted.internet.defer import Deferred, succeed

from scrapy_freshness.crawl.run import Run
from scrapy_freshness.crawl.worker import Worker, addon_of
from scrapy_freshness.errors import SettingError

_NO_FILTER = BaseDupeFilter()


class FreshnessScheduler(Scheduler):
    supports_skip_dupefilter_once = True
    _worker: Worker | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        scheduler = super().from_crawler(crawler)
        if scheduler.dqdir:
            # What an earlier run has seen says nothing about what this one needs.
            scheduler.df.close("replaced")
            scheduler.df = scheduler._new_filter()
        return scheduler

    def open(self, spider: Spider) -> Deferred[None] | None:
        assert self.crawler
        opened = super().open(spider)
        self._worker = addon_of(self.crawler).open_worker(self)
        return opened

    def close(self, reason: str) -> Deferred[None]:
        closed = deferred_from_coro(self._worker.close(reason)) if self._worker else succeed(None)
        return closed.addBoth(self._close_queues, reason)

    def has_pending_requests(self) -> bool:
        return super().has_pending_requests() or self._run.has_work

    def enqueue_request(self, request: Request) -> bool:
        self._run.routes.note(request)
        return self._run.requests.offer(request)

    def next_request(self) -> Request | None:
        return self._run.requests.next_request()

    @property
    def _run(self) -> Run:
        assert self._worker
        return self._worker.run

    # What the worker asks of Scrapy's queues and duplicate filter

    def push(self, request: Request) -> None:
        self.df, duplicates = _NO_FILTER, self.df
        try:
            super().enqueue_request(request)
        finally:
            self.df = duplicates

    def pop(self) -> Request | None:
        return super().next_request()

    def seen(self, request: Request, *, log: bool = True) -> bool:
        if request.meta.pop("skip_dupefilter_once", False) or request.dont_filter:
            return False
        if (is_seen := self.df.request_seen(request)) and log:
            self.df.log(request, self.spider)
        return is_seen

    def forget_seen(self) -> None:
        self.df.close("finished")
        self.df = self._new_filter()
        self.df.open()

    def _new_filter(self) -> BaseDupeFilter:
        assert self.crawler
        crawler = copy.copy(self.crawler)
        if self.dqdir:
            crawler.settings = crawler.settings.copy()
            crawler.settings.frozen = False
            crawler.settings.delete("JOBDIR", priority="cmdline")
        filter_class: type[BaseDupeFilter] = load_object(crawler.settings["DUPEFILTER_CLASS"])
        return build_from_crawler(filter_class, crawler)

    def _close_queues(self, result: object, reason: str) -> Deferred[None] | None:
        closed = super().close(reason)
        return closed if result is None else result  # type: ignore[return-value]


def check_scheduler(crawler: Crawler) -> None:
    scheduler = load_object(crawler.settings["SCHEDULER"])
    # Scrapy's metaclass makes issubclass() true for anything with a scheduler's three methods.
    if FreshnessScheduler not in scheduler.__mro__:
        raise SettingError(
            f"SCHEDULER is set to {global_object_name(scheduler)}, but scrapy-freshness needs its "
            "own. Remove the setting, or derive that class from "
            "scrapy_freshness.scheduler.FreshnessScheduler."
        )
