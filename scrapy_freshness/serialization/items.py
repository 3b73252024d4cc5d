"""Items as digests, to compare them."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_freshness.serialization.tree import Flattener, Tag, Tree, declared_fields, pack_sorted

# Not the shared generator, which a spider may seed.
_random_bits = random.SystemRandom().getrandbits


class Captured(NamedTuple):
    """An item at the moment when the spider yielded it, less the fields that are ignored."""

    digest: int
    """64 bits, equal only for equal items. Random when the item cannot be read in full."""
    fields: dict[str, int]
    """A 32-bit digest of each top-level field."""
    data: bytes
    """Its values, packed."""
    values: dict[str, Tree]
    """The tree of each top-level field."""


class ItemReader:
    """Takes the digests of items, leaving out ignored fields and scrape times."""

    def __init__(
        self,
        ignore_fields: frozenset[str],
        is_scrape_time: Callable[[Any, Any], bool] | None = None,
    ) -> None:
        self._ignored, self._is_scrape_time = ignore_fields, is_scrape_time

    def capture(self, item: Any) -> Captured:
        """Read an item, before the pipelines alter it. Never raises."""
        try:
            flattener = Flattener(self._ignored, self._is_scrape_time)
            data = pack_sorted(tree := flattener.flatten(item))
            values = _fields(item, tree)
            fields = {name: xxh32_intdigest(pack_sorted(each)) for name, each in values.items()}
            digest = xxh3_64_intdigest(data) if flattener.complete else _random_bits(64)
            return Captured(digest, fields, data, values)
        except Exception:  # a cycle, or whatever the item's own classes raise
            return Captured(_random_bits(64), {}, b"", {})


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
