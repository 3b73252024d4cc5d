"""Python values as trees of plain values, which msgspec packs without loss.

None, booleans, 64-bit integers, floats, text, bytes and dicts stand for themselves. Anything else
is a list that starts with a `Tag`. Stored digests are taken of these trees, so the tree of a value
must never change. That is why msgspec's own hooks are not used: they cannot tell a tuple or a set
from a list, nor a Decimal from its text.
"""

import sys
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from logging import Logger, LoggerAdapter
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType
from typing import Any, TypeAlias, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from itemadapter import ItemAdapter
from itemloaders import ItemLoader
from lxml.etree import _ElementUnicodeResult
from parsel import Selector
from scrapy import Item, Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from xxhash import xxh32_intdigest

from scrapy_freshness.serialization.classes import class_name, find_class, is_findable
from scrapy_freshness.serialization.errors import UnstorableError

Tree: TypeAlias = Any
T = TypeVar("T")


class Tag(IntEnum):
    """What a list in a tree stands for. The numbers are part of the stored format."""

    LIST = 0
    TUPLE = 1
    SET = 2
    FROZENSET = 3
    SCALAR = 4
    DATETIME = 5
    TIME = 6
    TEXTUAL = 7
    ENUM = 8
    ITEM = 9
    RECORD = 10
    SUBCLASS = 11
    DEFAULTDICT = 12
    DEQUE = 13
    OPAQUE = 14


pack = msgspec.msgpack.Encoder().encode
pack_sorted = msgspec.msgpack.Encoder(order="deterministic").encode
unpack = msgspec.msgpack.Decoder().decode


def _to_utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


# The places in these three tables are part of the stored format.
_COLLECTIONS: list[Any] = [list, tuple, set, frozenset]
_DEFAULT_FACTORIES = [None, list, dict, set, int, float, str, bool, tuple]
# For each type, the way to a plain value and the way back.
_SCALARS: dict[type, tuple[Callable[[Any], Tree], Callable[[Tree], Any]]] = {
    int: (hex, lambda text: int(text, 16)),
    str: (_to_utf8, lambda data: data.decode(errors="surrogatepass")),
    _ElementUnicodeResult: (
        _to_utf8,
        lambda data: _ElementUnicodeResult(data, "utf-8", "surrogatepass"),
    ),
    bytearray: (bytes, lambda data: bytearray(memoryview(data))),
    complex: (lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    range: (lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    date: (date.toordinal, date.fromordinal),
    timedelta: (
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
}
# For each built-in type, how to copy the contents of a subclass past the methods that it overrides.
_BUILTINS: dict[Any, Callable[[Any], Any]] = {
    OrderedDict: lambda value: dict(OrderedDict.items(value)),
    dict: lambda value: dict(dict.items(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    set: set.copy,
    frozenset: frozenset.copy,
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__int__,
    float: float.__float__,
}
_TEXTUAL = (Decimal, UUID, PurePath, Fraction, IPv4Address, IPv6Address)
# Their attributes move all the time and say nothing about a page.
_MACHINERY = (Spider, Crawler, Logger, LoggerAdapter, ModuleType)
_BYTES_KEY, _PACKED_KEY = "\0", "\1"  # start the keys of a dict that are not plain text
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_MAX_OBJECT_DEPTH = 2


def _per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a function of a class, within bounds: a callback may define a class at each call."""
    return lru_cache(maxsize=1024)(function)


class Flattener:
    """Turns values into trees, and notes what was lost on the way.

    Keys that are `ignored`, or whose values are scrape times, are left out at any depth.
    """

    def __init__(
        self,
        ignored: Container[str] = (),
        is_scrape_time: Callable[[Any, Any], bool] | None = None,
    ) -> None:
        self._ignored, self._is_scrape_time = ignored, is_scrape_time
        self.complete = True
        """Equal trees mean equal values."""
        self.restorable = True
        """`rebuild` gives back the same value."""

    def flatten(self, value: Any, depth: int = 0) -> Tree:
        """The tree of a value inside `depth` unknown objects. A cycle raises RecursionError."""
        cls = type(value)
        if _is_plain(value):
            return value
        if cls is dict:
            return {
                self._key(key, depth): self.flatten(each, depth)
                for key, each in value.items()
                if key not in self._ignored
                if not (self._is_scrape_time and self._is_scrape_time(key, each))
            }
        if cls in _SCALARS:
            return [Tag.SCALAR, [*_SCALARS].index(cls), _SCALARS[cls][0](value)]
        if cls in _COLLECTIONS:
            members = [self.flatten(each, depth) for each in value]
            if cls in (set, frozenset):
                members.sort(key=pack_sorted)
            return [Tag(_COLLECTIONS.index(cls)), *members]
        if cls in (datetime, time):
            text = value.replace(tzinfo=None).isoformat()
            return [Tag[cls.__name__.upper()], text, value.fold, *self._zone(value)]
        if cls is deque:
            return [Tag.DEQUE, value.maxlen, *self.flatten([*value], depth)[1:]]
        if cls is defaultdict:
            # With any other factory, a pipeline could tell the copy from the original.
            is_known = value.default_factory in _DEFAULT_FACTORIES
            self.restorable &= is_known
            factory = _DEFAULT_FACTORIES.index(value.default_factory) if is_known else None
            return [Tag.DEFAULTDICT, factory, self.flatten(dict(value), depth)]
        self.restorable &= is_findable(cls)
        return [_tag(cls), class_name(cls), *self._contents(value, depth)]

    def _key(self, key: Any, depth: int) -> str:
        if type(key) is str and key > "\2" and _is_plain(key):
            return key
        if type(key) is bytes:
            return _BYTES_KEY + key.decode("latin-1")
        return _PACKED_KEY + pack(self.flatten(key, depth)).decode("latin-1")

    def _zone(self, moment: datetime | time) -> list[Tree]:
        """A zone by its name or its offset. An offset comes back as a `datetime.timezone`."""
        zone, offset = moment.tzinfo, moment.utcoffset()
        if isinstance(zone, ZoneInfo) and zone.key:
            return [zone.key]
        if zone is None or offset is None:
            self.restorable &= zone is None
            return []
        is_fixed = zone.utcoffset(None) is not None or type(zone).__module__.startswith("pytz")
        self.restorable &= is_fixed
        return [offset.total_seconds(), moment.tzname()]

    def _contents(self, value: Any, depth: int) -> list[Tree]:
        """What follows the tag and the class name in the tree of an instance."""
        cls = type(value)
        match _tag(cls):
            case Tag.TEXTUAL:
                return [self.flatten(str(value))]
            case Tag.ENUM:
                return [self.flatten(value.value, depth)]
            case Tag.OPAQUE:
                self.complete = self.restorable = False
                is_read = depth < _MAX_OBJECT_DEPTH and not isinstance(value, _MACHINERY)
                return [self.flatten(_public_state(value), depth + 1) if is_read else None]
        state = _attributes(value)
        contents = dict(state.pop("_values")) if isinstance(value, Item) else _as_builtin(value)
        return [_fields_digest(cls), self.flatten(contents, depth), self.flatten(state, depth)]


def rebuild(tree: Tree) -> Any:
    """The value that a tree stands for. It can name only data classes that are already loaded."""
    match tree:
        case dict():
            return {_rebuild_key(key): rebuild(value) for key, value in tree.items()}
        case [Tag.LIST | Tag.TUPLE | Tag.SET | Tag.FROZENSET as tag, *members]:
            return _COLLECTIONS[tag](map(rebuild, members))
        case [Tag.SCALAR, place, plain]:
            return [*_SCALARS.values()][place][1](plain)
        case [Tag.DATETIME, text, fold, *zone]:
            return datetime.fromisoformat(text).replace(fold=fold, tzinfo=_rebuild_zone(zone))
        case [Tag.TIME, text, fold, *zone]:
            return time.fromisoformat(text).replace(fold=fold, tzinfo=_rebuild_zone(zone))
        case [Tag.DEQUE, most, *members]:
            return deque(map(rebuild, members), most)
        case [Tag.DEFAULTDICT, factory, contents]:
            return defaultdict(_DEFAULT_FACTORIES[factory], rebuild(contents))
        case list():
            return _rebuild_instance(*map(rebuild, tree))
    return tree


def texts(tree: Tree) -> Iterator[str]:
    """The text and bytes among a tree's values, as text."""
    match tree:
        case str():
            yield tree
        case bytes():
            yield tree.decode(errors="replace")
        case dict():
            yield from texts([*tree.values()])
        case list() | tuple():
            for branch in tree:
                yield from texts(branch)


def map_leaves(tree: Tree, change: Callable[[Any], Any]) -> Tree:
    """A copy of nested dicts and lists, with `change` applied to each value that is neither."""
    if isinstance(tree, dict):
        return {key: map_leaves(each, change) for key, each in tree.items()}
    return [map_leaves(each, change) for each in tree] if isinstance(tree, list) else change(tree)


@_per_class
def declared_fields(cls: type) -> tuple[str, ...]:
    """The fields of a dataclass, an attrs or pydantic class, or a named tuple."""
    if _tag(cls) is Tag.RECORD:
        return tuple(sorted(ItemAdapter.get_field_names_from_class(cls) or ()))
    return getattr(cls, "_fields", ()) if issubclass(cls, tuple) else ()


def _is_plain(value: Any) -> bool:
    """Whether msgpack holds a value as it is."""
    cls = type(value)
    if cls is not str:
        return -(2**63) <= value < 2**64 if cls is int else cls in (NoneType, bool, float, bytes)
    try:
        value.encode()
    except UnicodeEncodeError:  # a lone surrogate, as JSON escapes can give
        return False
    return True


@_per_class
def _tag(cls: type) -> Tag:
    """How the instances of a class are taken apart."""
    package, builtin = cls.__module__.partition(".")[0], _builtin(cls)
    if issubclass(cls, Enum):
        return Tag.ENUM
    if issubclass(cls, Item):
        return Tag.ITEM
    # For these `cls(str(value))` gives the value back. A user's subclass may hold more.
    is_url = package in ("pydantic", "pydantic_core") and cls.__name__.endswith(("Url", "Dsn"))
    if (is_url and not builtin) or (
        package in sys.stdlib_module_names and issubclass(cls, _TEXTUAL)
    ):
        return Tag.TEXTUAL
    # A base written in C may hold state that no attribute shows. typing.Generic holds none.
    if any(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        for base in set(cls.__mro__) - set((builtin or object).__mro__)
        if base.__module__ != "typing"
    ):
        return Tag.OPAQUE
    if builtin:
        return Tag.SUBCLASS
    return Tag.RECORD if ItemAdapter.is_item_class(cls) else Tag.OPAQUE


@_per_class
def _builtin(cls: type) -> Any:
    """The built-in type that a class extends, if any."""
    return next((base for base in _BUILTINS if issubclass(cls, base)), None)


@_per_class
def _slots(cls: type) -> list[str]:
    return [
        name
        for name, value in ChainMap[str, Any](*map(dict, map(vars, cls.__mro__))).items()
        if isinstance(value, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    ]


def _fields_digest(cls: type) -> int:
    fields = declared_fields(cls)
    return xxh32_intdigest(" ".join(fields).encode()) if fields else 0


def _as_builtin(value: Any) -> Any:
    """The built-in value inside an instance of a subclass, and None for any other instance."""
    builtin = _builtin(type(value))
    return builtin and _BUILTINS[builtin](value)


def _attributes(instance: Any) -> dict[str, Any]:
    """An instance's attributes as they lie in memory, past any property or converter."""
    state = dict(getattr(instance, "__dict__", ()))
    state.pop("__orig_class__", None)
    for slot in _slots(type(instance)):
        with suppress(AttributeError):
            state[slot] = object.__getattribute__(instance, slot)
    return state


def _public_state(value: Any) -> Any:
    """What can be seen, cheaply and the same in every process, of an object of an unknown kind."""
    match value:
        case ItemLoader():
            return {name: values for name, values in value._values.items() if values}
        case Selector():
            return value.get()
        case Request() | Response():
            return value.url
        case type() | FunctionType() | MethodType():
            return getattr(value, "__qualname__", None)
        case datetime():
            return value.isoformat()
        case _ if _builtin(type(value)):
            return _as_builtin(value)
    state = {name: each for name, each in _attributes(value).items() if not name.startswith("_")}
    if type(value).__name__ == "PageMethod":
        state.pop("result", None)  # scrapy-playwright fills it in during the download
    return state


def _rebuild_key(key: str) -> Any:
    if key.startswith(_PACKED_KEY):
        return rebuild(unpack(key[1:].encode("latin-1")))
    return key[1:].encode("latin-1") if key.startswith(_BYTES_KEY) else key


def _rebuild_zone(parts: list[Tree]) -> tzinfo | None:
    match parts:
        case [key]:
            return ZoneInfo(key)
        case [seconds, name]:
            offset = timedelta(seconds=seconds)
            is_unnamed = name in (None, timezone(offset).tzname(None))
            return timezone(offset) if is_unnamed else timezone(offset, name)
    return None


def _rebuild_instance(tag: int, name: str, *parts: Any) -> Any:
    """Fill a new instance directly, so that no validator or converter works on a value twice."""
    cls = find_class(name)
    if tag != _tag(cls) or tag == Tag.OPAQUE:
        raise UnstorableError("class", f"{name} is not the kind of class that was stored")
    if tag in (Tag.TEXTUAL, Tag.ENUM):
        return cls(parts[0])
    fields_digest, contents, state = parts
    if fields_digest != _fields_digest(cls):
        raise UnstorableError("class", f"the fields of {name} have changed")
    builtin = _builtin(cls)
    instance = builtin.__new__(cls, contents) if builtin else object.__new__(cls)
    for attribute, value in state.items():
        if attribute in _slots(cls):
            object.__setattr__(instance, attribute, value)
        else:
            vars(instance)[attribute] = value
    if tag == Tag.ITEM:
        instance._values = {}
        # Some items declare a field when it is first set. The others raise KeyError.
        instance.update({key: each for key, each in contents.items() if key not in instance.fields})
        instance._values = contents
    elif builtin is OrderedDict:  # whose __init__ would call an overriding __setitem__
        for key, value in contents.items():
            OrderedDict.__setitem__(instance, key, value)
    elif builtin in (dict, list, set):
        builtin.__init__(instance, contents)
    return instance
