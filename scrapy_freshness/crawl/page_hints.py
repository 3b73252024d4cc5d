"""Stores the hints that a spider's own page gives: by its rows, or as a sitemap or a feed."""

from collections.abc import Sequence

from scrapy import Request

from scrapy_freshness.crawl import sitemaps
from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.records import CrawlVisit, Fetch
from scrapy_freshness.crawl.store_client import StoreClient
from scrapy_freshness.detection import Document
from scrapy_freshness.frontier.context import Context
from scrapy_freshness.hints.listings import listing
from scrapy_freshness.lists.row_hints import row_digests
from scrapy_freshness.pages.page import Flag
from scrapy_freshness.serialization import Secrets

_FEWEST_LINKS = 2


class PageHints:
    def __init__(
        self, context: Context, client: StoreClient, links: LinkReader, secrets: Secrets
    ) -> None:
        self._context, self._client, self._links, self._secrets = context, client, links, secrets

    def read(self, fetch: Fetch, document: Document, requests: Sequence[Request]) -> dict[int, int]:
        """Take in a downloaded page. Returns the digests of its requests' rows, by their keys."""
        visit, hints = fetch.visit, self._context.hints
        download = None if fetch.is_follow_up else visit.download
        url = visit.url if download else document.url
        is_same = fetch.is_stored or (download and download.verdict and download.verdict.identical)
        is_same = is_same and not visit.page.has(Flag.REBUILT)
        if not (is_same or document.tree):
            self._client.later(sitemaps.read_own, hints, document.body, url, self._context.now())
        if len(requests) < _FEWEST_LINKS:
            return self._of_lone_row(visit, requests)
        if is_same and not visit.is_in_reading:
            self._add(visit, url, None)
            return {}
        found = row_digests(document, list(map(self._links.text, requests)))
        digests = {requests[at]: (digest & 0xFFFFFFFF) or 1 for at, digest in found.items()}
        if entries := [(self._secrets.redact(r.url), d) for r, d in digests.items() if not r.body]:
            self._add(visit, url, entries)
        by_key = {self._links.key(request): digest for request, digest in digests.items()}
        return by_key or self._of_lone_row(visit, requests)

    def withdraw(self, visit: CrawlVisit) -> None:
        """A page that has been rebuilt vouches no more for its former rows."""
        if visit.links and not visit.page.has(Flag.REBUILT):
            self._add(visit, visit.url, [])

    def _of_lone_row(self, visit: CrawlVisit, requests: Sequence[Request]) -> dict[int, int]:
        """Rows are found by their likeness. A list's last one may have none, but passes data on."""
        codec = self._links.codec
        rows = [each for each in requests[:3] if codec.kind(each) != visit.callback_name]
        if not visit.continues or len(rows) != 1 or len(requests) > 2:
            return {}
        return {self._links.key(rows[0]): codec.passed_data(rows[0]) & 0xFFFFFFFF}

    def _add(self, visit: CrawlVisit, url: str, entries: list[tuple[str, int]] | None) -> None:
        hints, now = self._context.hints, self._context.now()
        source = f"{url}?{visit.key}" if visit.request.body else url  # queries share their URL
        self._client.later(lambda: hints.add([listing("cards", source, now, entries)]))
