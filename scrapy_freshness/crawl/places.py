"""Gives each page its place in a paginated list, by its request and by its parent's output."""

from scrapy_freshness.crawl.links import LinkReader
from scrapy_freshness.crawl.records import CrawlVisit, Fetch
from scrapy_freshness.lists import positions
from scrapy_freshness.lists.positions import Number, Place

_ROWS = 3
_MOST_REMEMBERED = 10_000


class Places:
    def __init__(self, links: LinkReader) -> None:
        self._text = links.text
        # By list: its last number, and the consecutive numbers that were asked for, less the others
        self._numbered: dict[int, tuple[Number, int]] = {}
        self._with_rows: set[int] = set()

    def mark(self, visit: CrawlVisit, parent: Fetch | None) -> None:
        """Note it on both visits if a request seems to be for a further page of a list."""
        text = self._text(visit.request)
        if parent:
            caller, previous = parent.callee, self._text(parent.request)
            is_only = caller.requests == 1 and visit.callback_name == parent.callback_name
            place = caller.place or self._own_request(parent, previous)
            visit.continues = positions.place_after(
                text, previous, place, is_only=is_only and caller.items >= _ROWS
            )
            parent.visit.next_page = text if visit.continues else parent.visit.next_page
        if not visit.continues and (number := positions.number_in(text)):
            if len(self._numbered) >= _MOST_REMEMBERED:
                self._numbered, self._with_rows = {}, set()
            last, score = self._numbered.get(name := positions.own_place(text).list_id, (number, 1))
            self._numbered[name] = number, score + (1 if number.is_next_to(last) else -1)

    def final(self, visit: CrawlVisit) -> Place | None:
        """The place of a page whose callbacks have yielded all."""
        if place := continued(visit):
            return place
        items, links, text = len(visit.items), len(visit.links), self._text(visit.request)
        if _begins_list(items, links, visit.next_page, is_index=visit.is_index):
            return positions.own_place(text)
        if not (self._numbered and positions.number_in(text)):
            return None
        # A spider may ask for all of a list's pages itself, and then they need not link at all.
        place = positions.own_place(text)
        if items > 1 or links >= _ROWS:
            self._with_rows.add(place.list_id)
        _, score = self._numbered.get(place.list_id, (None, 0))
        return place if score > 0 and place.list_id in self._with_rows else None

    def _own_request(self, parent: Fetch, text: str) -> Place | None:
        """The place of a first page that was redirected, or is a follow-up, goes by its visit."""
        own = self._text(parent.visit.request)
        return None if own == text else positions.own_place(own)


def continued(visit: CrawlVisit) -> Place | None:
    """The place of a page that continues a list, by what its parent has yielded so far."""
    caller, page = visit.caller, visit.page
    if visit.is_claimed and page.pagination_id:
        return Place(page.pagination_id, int(page.position), visit.record.marker)
    if not visit.continues:
        return None
    shape = caller.items, caller.requests, visit.request.url
    is_list = caller.place or _begins_list(*shape, is_index=caller.is_index)
    return visit.continues if is_list else None


def _begins_list(items: int, links: int, next_page: str, *, is_index: bool) -> bool:
    """Whether a page with this output, which `next_page` seems to continue, is a list's.

    A product or an article may well link to the one with the next number, but not to "page 2".
    """
    if positions.number_in(next_page) or (
        positions.names_position(next_page) and items + links > 1
    ):
        return True
    return bool(next_page) and items + links > 2 and (items > 1 or (is_index and not items))
