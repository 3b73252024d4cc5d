"""Items as digests, to compare them, and as bytes, to stand in for a page that is skipped."""

import random
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_freshness.serialization.classes import Classes
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.flatten import Flattener
from scrapy_freshness.serialization.rebuild import rebuild
from scrapy_freshness.serialization.secrets import Secrets
from scrapy_freshness.serialization.tree import Tag, Tree, pack, pack_sorted, unpack

# Not the shared generator, which a spider may seed.
_random_bits = random.SystemRandom().getrandbits


class Captured(NamedTuple):
    """An item at the moment when the spider yielded it."""

    digest: int
    """64 bits, equal only for equal items. Random when the item cannot be read in full."""
    fields: dict[str, int]
    """A 32-bit digest of each top-level field."""
    data: bytes | None
    """What `ItemCodec.restore` takes, if the item is to be kept and can be."""


class ItemCodec:
    """Turns items into data and back."""

    def __init__(self, secrets: Secrets, ignore_fields: frozenset[str], *, keep: bool) -> None:
        self._secrets = secrets
        self._ignored = frozenset(ignore_fields)
        self._keep = keep
        self._classes = Classes()

    def capture(self, item: Any) -> Captured:
        """Read an item, before the pipelines alter it. Never raises."""
        try:
            flattener = Flattener(self._classes, self._ignored)
            tree = flattener.flatten(item)
            digest = (
                xxh3_64_intdigest(pack_sorted(tree)) if flattener.complete else _random_bits(64)
            )
            fields = {
                name: xxh32_intdigest(pack_sorted(value))
                for name, value in self._fields(item, tree).items()
            }
            if self._keep and flattener.omitted:
                flattener = Flattener(self._classes)
                tree = flattener.flatten(item)
            keep = self._keep and flattener.restorable and not self._secrets.appear_in(tree)
            return Captured(digest, fields, pack(tree) if keep else None)
        except Exception:  # a cycle, or whatever the item's own classes raise
            return Captured(_random_bits(64), {}, None)

    def restore(self, data: bytes) -> Any:
        """A new item of the same class, with values of the same types."""
        try:
            return rebuild(unpack(data), self._classes)
        except UnstorableError:
            raise
        except Exception as error:
            message = f"the stored item does not fit its class ({type(error).__name__})"
            raise UnstorableError("data", message) from None

    def _fields(self, item: Any, tree: Tree) -> dict[str, Tree]:
        match tree:
            case dict():
                return tree
            case [Tag.DEFAULTDICT, _, fields] | [
                Tag.ITEM | Tag.SUBCLASS,
                _,
                _,
                dict() as fields,
                _,
            ]:
                return dict(fields)
            case [Tag.RECORD, _, _, _, state]:
                declared = self._classes.layout(type(item)).fields
                fields = {name: value for name, value in state.items() if name in declared}
                return fields | (state.get("__pydantic_extra__") or {})
        return {}
