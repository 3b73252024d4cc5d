"""The add-on's own frontier, run after run, on a site that serves a timeline."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Literal

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.model import Listing, host_id
from scrapy_freshness.simulation.driver import Driver, Page, Target
from scrapy_freshness.simulation.timeline import Copies, Events, Floats, Point, Timeline
from scrapy_freshness.units import Budget

Sitemap = Literal["honest", "noisy", "lying"]

_FRONT = "https://simulation.invalid/"
_NOISY_RECALL = 0.7


class TimelineSite:
    """The pages as of `run`, and a front page that links to the new ones."""

    front = Target(_FRONT)

    def __init__(self, timeline: Timeline, sitemap: Sitemap | None) -> None:
        self.run = 0
        self.index = {url: page for page, url in enumerate(timeline.urls)}
        self._timeline, self._sitemap = timeline, sitemap
        self._addresses = np.array([urls.address(url) for url in timeline.urls], np.uint64)
        self._announced = _with_noise(timeline) if sitemap == "noisy" else timeline.changes

    @property
    def now(self) -> float:
        return self._timeline.start + self.run * self._timeline.gap

    def __call__(self, url: str) -> Page:
        timeline = self._timeline
        if url == _FRONT:
            new = np.flatnonzero(timeline.born == self.run)
            return Page(b"New pages", links=[Target(timeline.urls[n], kind="page") for n in new])
        page = self.index[url]
        if timeline.deleted[page] <= self.run:
            return Page(status=404)
        price = 100 + int(timeline.changes.count(page, self.run))
        return Page(b"Product %d costs $%d." % (page, price), item={})

    def listings(self) -> list[Listing]:
        if not self._sitemap:
            return []
        timeline = self._timeline
        pages = np.flatnonzero((timeline.born <= self.run) & (timeline.deleted > self.run))
        modified = self._announced.latest(pages, self.run)
        if self._sitemap == "lying":
            modified[:] = self.run
        dates = timeline.start + timeline.gap * modified
        source, site = urls.address(f"{_FRONT}sitemap.xml"), host_id(urls.host(_FRONT))
        return [Listing("sitemap", source, site, self.now, self._addresses[pages], dates)]


def replay(
    timeline: Timeline,
    settings: Config,
    share: float | None,
    sitemap: Sitemap | None = None,
    progress: Callable[[], object] = lambda: None,
) -> Point:
    """`share` of the pages is each run's budget. Without one, `settings.target` decides."""
    config = Config(
        budget=None if share is None else Budget(share, True, None),
        target=settings.target,
        objective=settings.objective,
        min_interval=settings.min_interval,
        max_interval=settings.max_interval,
        emit="changed",
        keep_unlinked=math.inf,
    )
    site, copies = TimelineSite(timeline, sitemap), Copies(timeline)
    with closing(Driver(site, config)) as driver:
        for run in range(timeline.runs):
            site.run = run
            visits = driver.run(site.now, [site.front], site.listings())
            copies.open(run)
            revisited = [site.index[visit.record.url] for visit in visits if visit.planned]
            copies.revisit(np.array(revisited, np.intp))
            copies.close()
            progress()
    return copies.score()


def _with_noise(timeline: Timeline) -> Events:
    """Some changes go unreported, and as many are invented as are reported."""
    rng = np.random.default_rng(timeline.seed)

    def announce(times: Floats, born: float) -> Floats:
        kept = times[rng.random(len(times)) < _NOISY_RECALL]
        invented = rng.uniform(born, timeline.runs, rng.poisson(len(kept)))
        return np.sort(np.concatenate([kept, invented]))

    return Events(list(map(announce, timeline.change_times, timeline.born)), timeline.runs)
