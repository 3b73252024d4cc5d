"""A shop that knows when its products were edited, and the formats in which it says so."""

import gzip
from datetime import UTC, datetime
from email.utils import formatdate

from tests.crawling import DAY, START
from tests.website import Answer, Shop

XML = {"Content-Type": "application/xml"}


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def urlset(dates, root="urlset", entry="url"):
    entries = "".join(
        f"<{entry}><loc>{url}</loc><lastmod>{iso(date)}</lastmod></{entry}>" for url, date in dates
    )
    space = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return Answer(f'<{root} xmlns="{space}">{entries}</{root}>', headers=XML)


def index(dates):
    return urlset(dates, "sitemapindex", "sitemap")


def gzipped(dates):
    return Answer(gzip.compress(urlset(dates).body.encode()), headers={"Content-Type": "x/gzip"})


def rss(dates):
    items = "".join(
        f"<item><link>{url}</link><pubDate>{formatdate(date)}</pubDate></item>"
        for url, date in dates
    )
    return Answer(f'<rss version="2.0"><channel>{items}</channel></rss>', headers=XML)


def atom(dates):
    entries = "".join(
        f'<entry><link href="{url}"/><updated>{iso(date)}</updated></entry>' for url, date in dates
    )
    return Answer(f'<feed xmlns="http://www.w3.org/2005/Atom">{entries}</feed>', headers=XML)


def titled_atom(entries):
    body = "".join(
        f'<entry><title>{title}</title><link href="{url}"/><updated>{iso(date)}</updated></entry>'
        for url, title, date in entries
    )
    return Answer(f'<feed xmlns="http://www.w3.org/2005/Atom">{body}</feed>', headers=XML)


class DatedShop(Shop):
    """Knows when each product was last edited."""

    def __init__(self, site, crawls, products=40):
        super().__init__(site, products)
        self.now = crawls.settings["FRESHNESS_CLOCK"]
        self.edited = dict.fromkeys(self.prices, START - 100 * DAY)

    def reprice(self, *numbers):
        self.edited |= dict.fromkeys(numbers, self.now() + DAY / 2)
        super().reprice(*numbers)

    def dates(self, numbers=None):
        return [
            (self.site.url(f"/p/{number}"), self.edited[number])
            for number in numbers or self.prices
        ]

    def serve(self, path, render, numbers=None):
        self.site.pages[path] = lambda hit: render(self.dates(numbers))
        return self.site.url(path)


def products(*numbers):
    return sorted(f"/p/{number}" for number in numbers)


def changed_products(run):
    return sorted(path for news, path in run.signals if news == "changed" and "/p/" in path)
