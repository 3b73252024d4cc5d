"""Items as digests, to compare them."""

import math
import random
import re
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_freshness.serialization import signed_urls
from scrapy_freshness.serialization.ignored import (
    IgnoredFields,
    drop_file_statuses,
    holds_list,
    sort_lists,
)
from scrapy_freshness.serialization.tree import Flattener, Tag, Tree, declared_fields, pack_sorted
from scrapy_freshness.units import DAY

# Not the shared generator, which a spider may seed.
_random_bits = random.SystemRandom().getrandbits
_PRECISE_TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?=[T ]\d\d?:\d\d.{0,20}$)")
_EMPTY: tuple[Tree, ...] = None, "", {}, [Tag.LIST], [Tag.TUPLE]


class Captured(NamedTuple):
    """An item at the moment when the spider yielded it, less the fields that are ignored."""

    digest: int
    """64 bits, equal only for equal items. Random when the item cannot be read in full."""
    fields: dict[str, int]
    """A 32-bit digest of each top-level field."""
    data: bytes
    """Its values, packed."""
    empty: frozenset[str] = frozenset()
    """The top-level fields that hold nothing."""
    times: frozenset[str] = frozenset()
    """The keys whose values were left out as scrape times."""
    days: Mapping[str, int] = {}
    """A digest of the day alone, for each top-level field that holds a precise time."""
    expiry: float = math.inf
    """When the first of its signed URLs stops working."""
    lists: frozenset[str] = frozenset()
    """The top-level fields that hold a list of several values."""


class ItemReader:
    """Takes the digests of items, leaving out ignored fields, scrape times and signatures."""

    def __init__(
        self,
        ignore_fields: IgnoredFields,
        is_scrape_time: Callable[..., bool] | None = None,
    ) -> None:
        self._ignored, self._is_scrape_time = ignore_fields, is_scrape_time

    def capture(self, item: Any, body: bytes = b"", shuffled: Set[str] = frozenset()) -> Captured:
        """Read an item that came from a response with this `body`. Never raises.

        The order of the lists in the `shuffled` fields does not count.
        """
        times: set[str] = set()

        def is_scrape_time(key: object, value: object) -> bool:
            if found := bool(self._is_scrape_time and self._is_scrape_time(key, value, body)):
                times.add(str(key))
            return found

        try:
            flattener, expiries = Flattener(self._ignored or (), is_scrape_time), [math.inf]
            tree = self._ignored.prune(flattener.flatten(item))
            for name, each in _fields(item, tree).items() if shuffled else ():
                if name in shuffled:
                    sort_lists(each)
            if b"checksum" in (data := pack_sorted(tree)):
                drop_file_statuses(tree)
                data = pack_sorted(tree)
            if b"?" in data and signed_urls.MAY_HOLD_ONE.search(data):
                data = pack_sorted(tree := signed_urls.unsigned(tree, expiries))
            values = _fields(item, tree)
            fields = {name: xxh32_intdigest(pack_sorted(each)) for name, each in values.items()}
            digest = xxh3_64_intdigest(data) if flattener.complete else _random_bits(64)
            empty = frozenset(name for name, each in values.items() if each in _EMPTY)
            lists = frozenset(
                n for n, each in values.items() if type(each) in (list, dict) and holds_list(each)
            )
            return Captured(
                digest, fields, data, empty, frozenset(times), _days(values), min(expiries), lists
            )
        except Exception:  # a cycle, or whatever the item's own classes raise
            return Captured(_random_bits(64), {}, b"")


def _days(values: dict[str, Tree]) -> dict[str, int]:
    found = {}
    for name, value in values.items():
        if type(value) is list and value[0] is Tag.DATETIME:
            found[name] = xxh32_intdigest(value[1][:10].encode())
        elif type(value) is str and (day := _PRECISE_TIME.match(value)):
            found[name] = xxh32_intdigest(day[0].encode())
        elif type(value) in (int, float) and (1e9 < value < 4e9 or 1e12 < value < 4e12):
            found[name] = int(value // (DAY if value < 1e12 else 1000 * DAY))
    return found


def _fields(item: Any, tree: Tree) -> dict[str, Tree]:
    """The top-level fields in the tree of an item."""
    match tree:
        case (
            (dict() as fields)
            | [Tag.DEFAULTDICT, _, fields]
            | [Tag.ITEM | Tag.SUBCLASS, _, _, dict() as fields, _]
        ):
            return dict(fields)
        case [Tag.RECORD, _, _, _, state]:
            declared = declared_fields(type(item))
            fields = {name: value for name, value in state.items() if name in declared}
            return fields | (state.get("__pydantic_extra__") or {})
    return {}
