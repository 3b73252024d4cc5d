"""The add-on's own frontier, run after run, on a site that serves a timeline."""

from collections.abc import Callable
from contextlib import closing
from typing import Literal

import numpy as np

from scrapy_freshness import urls
from scrapy_freshness.config import Config
from scrapy_freshness.model import Listing, host_id
from scrapy_freshness.simulation.driver import Answer, Driver, PageRequest, revisits
from scrapy_freshness.simulation.timeline import Copies, EventTimes, Floats, Point, Timeline
from scrapy_freshness.units import Budget

Sitemap = Literal["honest", "noisy", "lying"]

_FRONT = "https://simulation.invalid/"
_NOISY_RECALL = 0.7


class TimelineSite:
    """The pages as of `run`, and a front page that links to each until it has answered 404."""

    front = PageRequest(_FRONT)

    def __init__(self, timeline: Timeline, sitemap: Sitemap | None) -> None:
        self.run = 0
        self.index = {url: page for page, url in enumerate(timeline.urls)}
        self._timeline, self._sitemap = timeline, sitemap
        self._links = [PageRequest(url, kind="page") for url in timeline.urls]
        self._reported_gone = np.zeros(len(timeline), bool)
        self._addresses = np.array([urls.address(url) for url in timeline.urls], np.uint64)
        self._announced = _with_noise(timeline) if sitemap == "noisy" else timeline.changes

    def go_to(self, run: int) -> None:
        """Serve the pages as they are at a run."""
        self.run = run

    @property
    def now(self) -> float:
        return self._timeline.start + self.run * self._timeline.gap

    def __call__(self, url: str) -> Answer:
        timeline = self._timeline
        if url == _FRONT:
            # A link that went with its page would be a hint, which the other policies do not get.
            linked = np.flatnonzero((timeline.born <= self.run) & ~self._reported_gone)
            return Answer(b"All pages", links=[self._links[page] for page in linked.tolist()])
        page = self.index[url]
        if timeline.deleted[page] <= self.run:
            self._reported_gone[page] = True
            return Answer(status=404)
        price = 100 + int(timeline.changes.count(page, self.run))
        return Answer(b"Product %d costs $%d." % (page, price), item={"price": price})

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
    """Score the add-on with a budget of `share` of the pages a run, or else by its target."""
    config = Config(
        budget=None if share is None else Budget(share, True, None),
        target=settings.target,
        objective=settings.objective,
        min_interval=settings.min_interval,
        max_interval=settings.max_interval,
    )
    site, copies = TimelineSite(timeline, sitemap), Copies(timeline)
    with closing(Driver(site, config)) as driver:
        for run, _ in copies.runs():
            site.go_to(run)
            visits = revisits(driver.run(site.now, [site.front], site.listings()))
            copies.revisit(np.array([site.index[visit.url] for visit in visits], np.intp))
            progress()
    return copies.score()


def _with_noise(timeline: Timeline) -> EventTimes:
    """Return a noisy sitemap's changes: it misses some, and invents as many as it reports."""
    rng = np.random.default_rng(timeline.seed)

    def announce(times: Floats, born: float) -> Floats:
        kept = times[rng.random(len(times)) < _NOISY_RECALL]
        invented = rng.uniform(born, timeline.runs, rng.poisson(len(kept)))
        return np.sort(np.concatenate([kept, invented]))

    return EventTimes(list(map(announce, timeline.change_times, timeline.born)), timeline.runs)
