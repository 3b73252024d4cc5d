"""Daily crawls of a blog's archive with a sitemap, beside plain Scrapy and what people use instead.

    python -m benchmarks.archive [--posts 20000] [--days 6] [--https]

The seeded archive is on loopback, and lists ten posts a page, the newest first. Each day it gains
two to five posts, and two to five are edited, of which a third show that in the list. Every third
day one is deleted. Its pages have ETags, and robots.txt names a sitemap index with true dates.
With --https it is served as most real sites are: over TLS, and compressed. That needs openssl.

The first day, on which all download everything, is not scored. Plain Scrapy and HttpCache cost the
same on every later day, so they are measured on the last. Every request counts: a 304, robots.txt
and sitemaps too. An item is right if the archive holds the same on that day. The spider that stops
at the first known post is scored by the table that its runs add up to. Needs Linux.
"""

import argparse
import gzip
import json
import math
import random
import ssl
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from scrapy import Request, Spider

from benchmarks.crawl import ADDON, DAY, START, Cost, crawl
from tests.website import Answer, Hit, Site, html

PER_PAGE, PER_SITEMAP = 10, 2000
DAYS_BETWEEN_DELETIONS = 3
PARAGRAPHS = 12
HTTP_CACHE = {
    "HTTPCACHE_ENABLED": True,
    "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy",
}
_SYLLABLES = [first + second for first in "bdfgklmnprstv" for second in "aeiou"]
WORDS = [first + second for first in _SYLLABLES for second in _SYLLABLES]
_MENU = "".join(f'<li><a href="/topic/{word}">{word.title()}</a>' for word in WORDS[::70])

Table = dict[str, dict[str, object]]
"""Items by their paths."""


class ArchiveSpider(Spider):
    name = "archive"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        yield Request(self.settings["SITE"] + "/", dont_filter=True)

    def parse(self, response):
        yield from response.follow_all(css="article h2 a", callback=self.parse_post)
        yield from response.follow_all(css="a.next")

    def parse_post(self, response):
        yield {
            "path": response.url.removeprefix(self.settings["SITE"]),
            "title": response.css("h1::text").get(),
            "paragraphs": response.css(".content p::text").getall(),
        }


class StoppingSpider(ArchiveSpider):
    """Stops at the first post that is in the file KNOWN."""

    async def start(self):
        self.known = set(json.loads(Path(self.settings["KNOWN"]).read_text()))
        async for request in super().start():
            yield request

    def parse(self, response):
        for request in super().parse(response):
            if request.url.removeprefix(self.settings["SITE"]) in self.known:
                return
            yield request


@dataclass
class Post:
    number: int
    published: float
    modified: float
    title: str
    paragraphs: list[str]

    @property
    def path(self) -> str:
        return f"/posts/{WORDS[self.number % len(WORDS)]}-{self.number}"

    def item(self) -> dict[str, object]:
        return {"path": self.path, "title": self.title, "paragraphs": list(self.paragraphs)}

    def card(self) -> str:
        return (
            f'<article><h2><a href="{self.path}">{self.title}</a></h2>'
            f"<time>{_date(self.published)[:10]}</time><p>{self.paragraphs[0]}</p></article>"
        )


class Changes(NamedTuple):
    """The paths of a day's posts."""

    new: set[str]
    edited: set[str]


class Archive(closing):
    def __init__(self, size: int, seed: int, tls: ssl.SSLContext | None = None) -> None:
        self.size, self.day, self._random = size, 0, random.Random(seed)
        self._posts = [self._write(n, START - (size - n) * DAY / 4) for n in range(size)]
        self._written, self._site = size, Site(tls)
        self._site.guard, self._site.etags = self._compressed if tls else self._answer, True
        self.url = self._site.url("")
        self._by_path = {post.path: post for post in self._posts}
        super().__init__(self._site)

    def __enter__(self) -> "Archive":
        return self

    def items(self) -> Table:
        return {post.path: post.item() for post in self._posts}

    def next_day(self) -> Changes:
        """Make a day's changes."""
        self.day += 1
        rng, noon = self._random, START + (self.day - 0.5) * DAY
        if self.day % DAYS_BETWEEN_DELETIONS == 0:
            self._posts.remove(rng.choice(self._posts))
        for post in (edited := rng.sample(self._posts, rng.randint(2, 5))):
            paragraph = 0 if rng.random() < 1 / 3 else rng.randrange(1, PARAGRAPHS)
            post.paragraphs[paragraph] += f" {self._sentence(12)}."
            post.modified = noon
        new = [self._write(self._written + n, noon + n) for n in range(rng.randint(2, 5))]
        self._posts += new
        self._written += len(new)
        self._by_path = {post.path: post for post in self._posts}
        return Changes({post.path for post in new}, {post.path for post in edited})

    def _write(self, number: int, time: float) -> Post:
        paragraphs = [f"{self._sentence(80)}." for _ in range(PARAGRAPHS)]
        return Post(number, time, time, self._sentence(6), paragraphs)

    def _sentence(self, words: int) -> str:
        return " ".join(self._random.choices(WORDS, k=words)).capitalize()

    def _compressed(self, hit: Hit) -> Answer | None:
        if (page := self._answer(hit)) is None:
            return None
        page = page if isinstance(page, Answer) else Answer(page)
        body = gzip.compress(page.body.encode(), 6, mtime=0)
        return Answer(body, page.status, page.headers | {"Content-Encoding": "gzip"})

    def _answer(self, hit: Hit) -> Answer | str | None:
        self._site.hits.clear()
        match hit.path.split("/")[1:]:
            case [""]:
                return self._list_page(1)
            case ["page", number]:
                return self._list_page(int(number))
            case ["posts", _] if post := self._by_path.get(hit.path):
                text = "".join(f"<p>{paragraph}</p>" for paragraph in post.paragraphs)
                return self._page(f'<div class="content">{text}</div>', post.title)
            case ["robots.txt"]:
                robots = f"User-agent: *\nDisallow:\nSitemap: {self.url}/sitemap.xml\n"
                return Answer(robots, headers={"Content-Type": "text/plain"})
            case ["sitemap.xml"]:
                dates = {post.number // PER_SITEMAP: post.modified for post in self._by_date()}
                parts = ((f"/sitemaps/{part}.xml", dates[part]) for part in sorted(dates))
                return self._sitemap("sitemapindex", "sitemap", parts)
            case ["sitemaps", name]:
                part = int(name.removesuffix(".xml"))
                posts = (post for post in self._posts if post.number // PER_SITEMAP == part)
                return self._sitemap("urlset", "url", ((p.path, p.modified) for p in posts))
        return None

    def _by_date(self) -> list[Post]:
        return sorted(self._posts, key=lambda post: post.modified)

    def _list_page(self, number: int) -> str | None:
        if not 1 <= number <= (pages := math.ceil(len(self._posts) / PER_PAGE)):
            return None
        end = len(self._posts) - (number - 1) * PER_PAGE
        cards = "".join(post.card() for post in self._posts[max(end - PER_PAGE, 0) : end][::-1])
        more = f'<a class="next" href="/page/{number + 1}">Older posts</a>' * (number < pages)
        return self._page(f"<div>{cards}</div><p>Page {number} of {pages}</p>{more}", "Blog")

    def _page(self, main: str, title: str) -> str:
        latest = "".join(f'<li><a href="{p.path}">{p.title}</a>' for p in self._posts[:-6:-1])
        return f"{html(main, title, _MENU)}<aside><h3>Latest posts</h3><ul>{latest}</ul></aside>"

    def _sitemap(self, root: str, tag: str, entries: Iterable[tuple[str, float]]) -> Answer:
        body = "".join(
            f"<{tag}><loc>{self.url}{path}</loc><lastmod>{_date(time)}</lastmod></{tag}>"
            for path, time in entries
        )
        xml = f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{body}</{root}>'
        return Answer(xml, headers={"Content-Type": "application/xml"})


def _tls(folder: str) -> ssl.SSLContext:
    """A server's context with a new certificate, which Scrapy does not verify."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out certificate"
    subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(Path(folder, "certificate"), Path(folder, "key"))
    return context


def _date(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat()


class Score(NamedTuple):
    """Of one later run."""

    cost: Cost
    changes: Changes
    found: Changes  # those that are right in the output
    right: float  # of the posts that are in the archive or in the output


def run(
    site: Archive, folder: Path, spider: type[Spider], **settings: object
) -> tuple[Cost, Table]:
    feed = folder / "items.jsonl"
    cost = crawl(
        site,
        SPIDER=f"benchmarks.archive.{spider.__name__}",
        FEEDS={str(feed): {"format": "jsonlines", "overwrite": True}},
        ROBOTSTXT_OBEY=True,
        **settings,
    ).expect("item_scraped_count", 1)
    return cost, {item["path"]: item for item in map(json.loads, feed.read_text().splitlines())}


def score(site: Archive, changes: Changes, cost: Cost, table: Table) -> Score:
    truth = site.items()
    right = {path for path, item in truth.items() if table.get(path) == item}
    found = Changes(changes.new & right, changes.edited & right)
    return Score(cost, changes, found, len(right) / len(truth.keys() | table.keys()))


def measure(site: Archive, folder: Path, days: int) -> dict[str, list[Score]]:
    """The later runs of each crawler."""
    addon = ADDON | {"FRESHNESS_STORE": str(folder / "store")}
    cache = HTTP_CACHE | {"HTTPCACHE_DIR": str(folder / "cache")}
    ours, stopping, known = [], [], folder / "known.json"
    # The stopping spider's first run would give these same items.
    _, table = run(site, folder, ArchiveSpider, **addon)
    for day in range(1, days):
        if day == days - 1:
            run(site, folder, ArchiveSpider, **cache)
        changes = site.next_day()
        known.write_text(json.dumps(list(table)))
        cost, items = run(site, folder, StoppingSpider, KNOWN=str(known))
        table |= items
        stopping.append(score(site, changes, cost, table))
        ours.append(score(site, changes, *run(site, folder, ArchiveSpider, **addon)))
    plain = score(site, changes, *run(site, folder, ArchiveSpider))
    if plain.right < 1:
        raise SystemExit("plain Scrapy has not given what the archive holds")
    return {
        "plain Scrapy": [plain],
        "scrapy-freshness": ours,
        **{f"  day {day}": [each] for day, each in enumerate(ours, 2)},
        "HttpCache": [score(site, changes, *run(site, folder, ArchiveSpider, **cache))],
        "stop at a known post": stopping,
    }


def line(runs: Sequence[Score], plain: Cost) -> str:
    requests, cpu = fmean(r.cost.requests for r in runs), fmean(r.cost.cpu for r in runs)
    new, edits = (
        f"{sum(len(r.found[kind]) for r in runs)} of {sum(len(r.changes[kind]) for r in runs)}"
        for kind in range(len(Changes._fields))
    )
    return (
        f"{requests:9,.0f}{requests / plain.requests:9.2%}{new:>11}{edits:>10}"
        f"{fmean(r.right for r in runs):9.2%}{runs[-1].right:10.2%}{cpu:8.1f}{cpu / plain.cpu:7.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posts", type=int, default=20_000)
    parser.add_argument("--days", type=int, default=6, help="with the first")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--https", action="store_true", help="with TLS and gzip")
    options = parser.parse_args()
    if options.posts < PER_PAGE or options.days < 2:
        parser.error(f"give at least {PER_PAGE} posts and two days")
    with (
        tempfile.TemporaryDirectory() as folder,
        Archive(options.posts, options.seed, _tls(folder) if options.https else None) as site,
    ):
        rows = measure(site, Path(folder), options.days)
    print(
        "A later run            requests    share  new posts     edits    right  last day  CPU, s"
        "  ratio"
    )
    for name, runs in rows.items():
        print(f"{name:22}{line(runs, rows['plain Scrapy'][0].cost)}")


if __name__ == "__main__":
    main()
