"""Holds back the requests of a rebuilt page that its rows did not give. A download decides."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from scrapy import Request

from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.lists import Lists
from scrapy_freshness.crawl.records import CrawlVisit


class RequestCheck:
    def __init__(self, links: LinkReader, lists: Lists) -> None:
        self._links, self._lists = links, lists
        self._withheld = WeakKeyDictionary[CrawlVisit, list[Request]]()

    def screen(self, visit: CrawlVisit, requests: list[Request]) -> list[Request]:
        """Those of a replay's requests that may go out."""
        if not (visit.rebuilt and (place := self._lists.reader_of(visit))):
            return requests
        reader, _ = place
        known, passed = reader.reading.links_of(visit.rebuilt.sources), []
        for request in requests:
            link = known.get(key := self._links.key(request))
            is_as_before = link and link.data == self._links.codec.passed_data(request)
            if is_as_before or key in reader.pages:
                passed.append(request)
            else:
                visit.incomplete = "A rebuilt page has given a request that its rows did not."
                self._withheld.setdefault(visit, []).append(request)
        return passed

    def take_left_out(self, visit: CrawlVisit, requests: Sequence[Request]) -> list[Request]:
        """The withheld requests that a second call has left out, having seen them before."""
        if visit.attempts < 2 or not (withheld := self._withheld.pop(visit, None)):
            return []
        given = set(map(self._links.key, requests))
        return [request for request in withheld if self._links.key(request) not in given]
