"""Replays when real pages changed through real daily crawls, beside other crawlers.

    python -m benchmarks.traces TRACE... [--budgets 5] [--sitemap honest] [--last-modified]

A trace is a `url,time,event` file, as for `scrapy freshness simulate`, whose site and scoring are
used here: new pages are free, and the first third of the days is not scored. Each crawler's line
gives the share of the pages that it revisits a day, and that are right after a run. Next are the
share of the new and edited pages that it finds on their day, and the share of the time for which a
copy is up to date. Then come the revisits that three other schedules need for the same freshness,
as a multiple of its own. Those are simulated, and tuned on the trace in hindsight.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlsplit
from xml.sax.saxutils import escape

import numpy as np
from scrapy import Spider
from w3lib.url import safe_url_string

from benchmarks import daily
from scrapy_freshness import urls
from scrapy_freshness.errors import InputError
from scrapy_freshness.simulation import peers
from scrapy_freshness.simulation.comparison import Curve
from scrapy_freshness.simulation.replay import TimelineSite
from scrapy_freshness.simulation.timeline import Copies, Point, Timeline
from scrapy_freshness.simulation.trace import read_trace
from scrapy_freshness.units import DAY

FRONT = TimelineSite.front.url
SITEMAP = f"{FRONT}sitemap.xml"
SCHEDULES = ("Round robin", "Nutch", "StormCrawler")


class Site:
    """The simulator's site, as HTTP would show it."""

    def __init__(self, timeline: Timeline, options: argparse.Namespace) -> None:
        self.simulated = TimelineSite(timeline, options.sitemap)
        self.pages = {safe_url_string(url): page for page, url in enumerate(timeline.urls)}
        self._timeline, self._options = timeline, options
        self._by_address = {urls.address(url): url for url in self.pages}

    def __call__(self, url: str) -> daily.Reply | None:
        if url == FRONT:
            # In HTML, the links would be cards that never change, which no real list has.
            links = [link.url for link in self.simulated(url).links]
            return 200, {"Content-Type": "application/json"}, json.dumps(links).encode()
        if url == SITEMAP and self._options.sitemap:
            return 200, {"Content-Type": "application/xml"}, "".join(self._sitemap()).encode()
        return self._page(self.pages[url]) if url in self.pages else None

    def _page(self, page: int) -> daily.Reply | None:
        timeline, headers = self._timeline, dict(daily.HTML)
        answer = self.simulated(timeline.urls[page])
        if answer.status != 200:
            return None
        if self._options.last_modified:
            edited = max(timeline.changes.latest(page, self.simulated.run), timeline.born[page] - 1)
            headers["Last-Modified"] = formatdate(timeline.start + DAY * edited, usegmt=True)
        body = b"<!doctype html><title>Page %d</title><main><p>%b</p></main>" % (page, answer.body)
        return 200, headers, body

    def _sitemap(self) -> Iterator[str]:
        (listing,) = self.simulated.listings()
        yield '<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">'
        for address, time in zip(listing.addresses.tolist(), listing.values.tolist(), strict=True):
            url, date = escape(self._by_address[address]), datetime.fromtimestamp(time, UTC)
            yield f"<url><loc>{url}</loc><lastmod>{date.isoformat()}</lastmod></url>"
        yield "</urlset>"


def spider_for(site: Site) -> type[Spider]:
    class Pages(Spider):
        name = "pages"
        allowed_domains = list({urlsplit(url).hostname for url in (FRONT, *site.pages)})
        start_urls = [FRONT]

        def parse(self, response):
            yield from response.follow_all(response.json(), self.parse_page)

        def parse_page(self, response):
            yield {"text": response.css("p::text").get()}

    return Pages


def after_run(timeline: Timeline, copies: Copies, run: int) -> Counter[str]:
    """How many of the live pages are right, have changed since the last run, and both."""
    pages = np.flatnonzero((timeline.born <= run) & (timeline.deleted > run))
    edited = np.maximum(timeline.changes.latest(pages, run), timeline.born[pages])
    is_right, is_changed = edited <= copies.visited[pages], edited > run - 1
    counts = {"right": is_right, "changed": is_changed, "found": is_right & is_changed}
    return Counter({name: int(each.sum()) for name, each in counts.items()}, pages=len(pages))


async def replay(
    timeline: Timeline, site: Site, crawler: daily.Crawler
) -> tuple[Point, Counter[str]]:
    copies, spider, counts = Copies(timeline), spider_for(site), Counter()
    for run in range(timeline.runs):
        site.simulated.go_to(run)
        requests = (await crawler.run(spider, site, site.simulated.now)).requests
        pages = np.array([site.pages[url] for url in requests if url in site.pages], np.intp)
        if not np.isin(np.flatnonzero(timeline.born == run), pages).all():
            raise SystemExit(f"{timeline.name}: a new page was not downloaded on day {run}")
        copies.open(run)
        copies.revisit(pages[timeline.born[pages] < run])
        copies.close()
        if run >= timeline.warm_up:
            counts += after_run(timeline, copies, run)
    return copies.score(), counts


def crawlers(options: argparse.Namespace) -> Iterator[tuple[str, daily.Crawler]]:
    # Only the requests are scored, so the pages that are not downloaded need no replay.
    ours = {"FRESHNESS_REPLAY": "lists", "FRESHNESS_EMIT": "changed"}
    ours["FRESHNESS_SITEMAPS"] = [SITEMAP] if options.sitemap else []
    yield daily.OURS, daily.Crawler(daily.OURS, **ours)
    for percent in options.budgets:
        budget = {"FRESHNESS_BUDGET": f"{percent:g}%/run", "FRESHNESS_MAX_INTERVAL": "90d"}
        yield f"  with {percent:g}%/run", daily.Crawler(daily.OURS, **ours, **budget)
    if not options.alone:
        yield from ((kind, daily.Crawler(kind)) for kind in (daily.CACHE, daily.DELTA))


def multiple(curve: Curve, point: Point) -> str:
    needed = curve.revisits(point.freshness)
    return f"{needed / point.revisits:.2f}" if needed and point.revisits else "-"


async def main(timelines: list[Timeline], options: argparse.Namespace) -> None:
    for timeline in timelines:
        ends, sweeps = peers.round_robin(timeline, [0, 1]), dict(peers.sweeps(timeline, []))
        curves = [Curve(ends + sweeps[name]) for name in SCHEDULES]
        print(f"{timeline.name}: {len(timeline):,} pages, {timeline.runs} days")
        schedules = "".join(f"{name:>14}" for name in SCHEDULES)
        print(f"{'':20} revisits   right  on its day  freshness{schedules}")
        for name, crawler in crawlers(options):
            with crawler:
                point, counts = await replay(timeline, Site(timeline, options), crawler)
            multiples = "".join(f"{multiple(curve, point):>14}" for curve in curves)
            print(
                f"{name:20}{point.revisits:9.1%}{counts['right'] / counts['pages']:8.1%}"
                f"{counts['found'] / max(counts['changed'], 1):12.1%}"
                f"{point.freshness:11.2%}{multiples}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--days", type=int, default=365, help="the last so many")
    parser.add_argument("--pages", type=int, default=3000, help="a sample of so many")
    parser.add_argument("--budgets", type=float, nargs="*", default=[5], help="in percent a run")
    parser.add_argument("--sitemap", choices=["honest", "noisy", "lying"])
    parser.add_argument("--last-modified", action="store_true", help="pages send their true date")
    parser.add_argument("--alone", action="store_true", help="without HttpCache and deltafetch")
    arguments = parser.parse_args()
    if arguments.pages < 1:
        parser.error("--pages must be at least 1")
    span = {"seconds": arguments.days * DAY, "gap": DAY, "pages": arguments.pages, "seed": 0}
    try:
        loaded = [Timeline(read_trace(path), **span) for path in arguments.traces]
    except InputError as error:
        parser.error(str(error))
    daily.run(main(loaded, arguments))
