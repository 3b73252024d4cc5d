"""From a Python value to a tree."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import datetime, time
from logging import Logger, LoggerAdapter
from types import FunctionType, MethodType, ModuleType
from typing import Any

from itemloaders import ItemLoader
from parsel import Selector
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_freshness.serialization.classes import Classes, Layout
from scrapy_freshness.serialization.scalars import SCALAR_TYPES, SCALARS, flatten_moment
from scrapy_freshness.serialization.tree import BYTES_KEY, PACKED_KEY, Tag, Tree, pack, pack_sorted

DEFAULT_FACTORIES = (None, list, dict, set, int, float, str, bool, tuple)

_SELF_STANDING = frozenset({type(None), bool, float, bytes})
# Their attributes move all the time and say nothing about a page.
_MACHINERY = (Spider, Crawler, Logger, LoggerAdapter, ModuleType)
_MAX_OBJECT_DEPTH = 2


class Flattener:
    """Flattens values, and notes what was lost on the way. A cycle raises RecursionError."""

    __slots__ = (
        "_classes",
        "_ignored",
        "_is_scrape_time",
        "_object_depth",
        "complete",
        "restorable",
    )

    def __init__(
        self,
        classes: Classes,
        ignored: frozenset[str] = frozenset(),
        is_scrape_time: Callable[[Any, Any], bool] | None = None,
    ) -> None:
        self._classes = classes
        self._ignored = ignored
        self._is_scrape_time = is_scrape_time
        self._object_depth = 0
        self.complete = True
        """Equal trees mean equal values."""
        self.restorable = True
        """The tree gives back the same value."""

    def flatten(self, value: Any) -> Tree:
        cls = type(value)
        if cls is str:
            if value.isascii() or _is_utf8(value):
                return value
        elif cls in _SELF_STANDING or (cls is int and -(2**63) <= value < 2**64):
            return value
        elif cls is dict:
            return self._mapping(value.items())
        elif cls is list:
            return [Tag.LIST, *map(self.flatten, value)]
        elif cls is tuple:
            return [Tag.TUPLE, *map(self.flatten, value)]
        elif cls is set or cls is frozenset:
            members = sorted(map(self.flatten, value), key=pack_sorted)
            return [Tag.SET if cls is set else Tag.FROZENSET, *members]
        elif cls is datetime or cls is time:
            parts, exact = flatten_moment(value)
            self.restorable &= exact
            return [Tag.DATETIME if cls is datetime else Tag.TIME, *parts]
        elif cls is deque:
            return [Tag.DEQUE, value.maxlen, *map(self.flatten, value)]
        elif cls is defaultdict:
            # With any other factory, a pipeline could tell the copy from the original.
            known = value.default_factory in DEFAULT_FACTORIES
            self.restorable &= known
            factory = DEFAULT_FACTORIES.index(value.default_factory) if known else None
            return [Tag.DEFAULTDICT, factory, self._mapping(value.items())]
        if cls in SCALARS:
            return [Tag.SCALAR, SCALAR_TYPES.index(cls), SCALARS[cls].flatten(value)]
        return self._instance(value, self._classes.layout(cls))

    def _mapping(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Tree]:
        tree = {}
        for key, value in pairs:
            if key in self._ignored or (self._is_scrape_time and self._is_scrape_time(key, value)):
                continue
            if type(key) is str and key > "\2" and (key.isascii() or _is_utf8(key)):
                tree[key] = self.flatten(value)
            elif type(key) is bytes:
                tree[BYTES_KEY + key.decode("latin-1")] = self.flatten(value)
            else:
                tree[PACKED_KEY + pack(self.flatten(key)).decode("latin-1")] = self.flatten(value)
        return tree

    def _instance(self, value: Any, layout: Layout) -> Tree:
        self.restorable &= layout.findable
        head = [layout.tag, layout.name]
        if layout.tag is Tag.TEXTUAL:
            return [*head, self.flatten(str(value))]
        if layout.tag is Tag.ENUM:
            return [*head, self.flatten(value.value)]
        if layout.tag is Tag.OPAQUE:
            self.complete = False
            return [*head, self._glimpse(value, layout)]
        state = layout.state(value)
        if layout.tag is Tag.ITEM:
            contents = self._mapping(state.pop("_values").items())
        elif layout.tag is Tag.SUBCLASS:
            contents = self.flatten(_as_builtin(value, layout.builtin))
        else:
            contents = None
        return [*head, layout.fields_digest, contents, self._mapping(state.items())]

    def _glimpse(self, value: Any, layout: Layout) -> Tree:
        """What can be seen, cheaply and the same in every process, of an unknown object."""
        if self._object_depth >= _MAX_OBJECT_DEPTH or isinstance(value, _MACHINERY):
            return None
        self._object_depth += 1
        tree = self.flatten(_public_state(value, layout))
        self._object_depth -= 1
        return tree


def _public_state(value: Any, layout: Layout) -> Any:
    if isinstance(value, ItemLoader):
        return {name: values for name, values in value._values.items() if values}
    if isinstance(value, Selector):
        return value.get()
    if isinstance(value, Request | Response):
        return value.url
    if isinstance(value, type | FunctionType | MethodType):
        return getattr(value, "__qualname__", None)
    if isinstance(value, datetime):
        return value.isoformat()
    if layout.builtin:
        return _as_builtin(value, layout.builtin)
    state = {name: each for name, each in layout.state(value).items() if not name.startswith("_")}
    if type(value).__name__ == "PageMethod":
        state.pop("result", None)  # scrapy-playwright fills it in during the download
    return state


_UNWRAP: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__int__,
    float: float.__float__,
}


def _as_builtin(value: Any, builtin: Any) -> Any:
    """The built-in value inside an instance of a subclass, past the methods that it overrides."""
    if builtin in _UNWRAP:
        return _UNWRAP[builtin](value)
    if issubclass(builtin, dict):
        return dict(builtin.items(value))
    return builtin(builtin.__iter__(value))


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:  # a lone surrogate, as JSON escapes can give
        return False
    return True
