"""Which of a page's items is which: by its key, as the page's only item, or else by its content."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from scrapy_freshness.changes.entries import Row
from scrapy_freshness.serialization.fields import Fields
from scrapy_freshness.terminal import printable

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Sighting:
    """An item that a page has yielded."""

    origin: int
    fields: Fields
    digest: int | None = None  # None if `changed` output has kept it from the pipelines
    compared: Collection[str] = ()  # the fields that count
    moved_as: int = 0  # its identity, if it was kept back because another page had delivered it
    lacks: Sequence[tuple[str, str]] = ()  # see `Version`


@dataclass(slots=True)
class PageItems:
    """What came of one visit."""

    key: int
    url: str
    items: list[Sighting]
    is_whole: bool = True  # else the page may have others too
    own_identity: int = 0  # for its only item. Zero for a page of a list
    is_tracked: bool = True
    may_slip: bool = False  # a slip of the crawl could explain what it has lost
    is_ordered: bool = False  # unless the rows around that still follow each other
    delivered: frozenset[int] = frozenset()
    """The origins of the items that were put out before their entries were kept."""
    had_one_item: bool = False


class Identities:
    def __init__(self, key: Sequence[str]) -> None:
        self._key, self._warned = key, False
        self.scheme = xxh3_64_intdigest(ascii(sorted(key)).encode())

    def by_key(self, fields: Fields) -> int:
        """Zero for an item without a key."""
        values = [fields.get(name) for name in sorted(self._key)]
        if not values or any(value is None or value in ("", []) for value in values):
            return 0
        return xxh3_64_intdigest(ascii(list(map(str, values))).encode())

    def rows(self, page: PageItems, old: list[Row] | None) -> dict[Row, Sighting]:
        """`old` are the page's last rows, if it has any under this scheme."""
        known, found = {row.origin: row for row in old or ()}, {}
        for item in page.items:
            row = known.get(item.origin)
            if item.digest is not None or row is None:
                identity = item.moved_as or self._identify(page, item, row, old)
                row = Row(identity, item.origin, item.digest or item.origin)
            found[row] = item
        return found

    def _identify(
        self, page: PageItems, item: Sighting, known: Row | None, old: list[Row] | None
    ) -> int:
        if identity := self.by_key(item.fields):
            return identity
        if self._key and item.digest is not None and not self._warned:
            self._warned = True
            logger.warning(
                "An item of %s has no %s, which FRESHNESS_ITEM_KEY names. Such items are known "
                "by their page or their content.",
                printable(page.url),
                " or no ".join(self._key),
            )
        if known:
            return known.identity
        if len(page.items) > 1:
            return item.origin
        # A page's only item takes the place of the last one that was known by its page.
        named = {row.identity for row in old or () if row.identity != row.origin}
        return named.pop() if len(named) == 1 else page.own_identity or item.origin
