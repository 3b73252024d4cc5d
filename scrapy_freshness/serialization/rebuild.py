"""From a tree back to a Python value. Only data classes that are already loaded can be named."""

from collections import defaultdict, deque
from datetime import datetime, time
from typing import Any

from scrapy_freshness.serialization.classes import Classes
from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.flatten import DEFAULT_FACTORIES
from scrapy_freshness.serialization.scalars import SCALAR_TYPES, SCALARS, rebuild_moment
from scrapy_freshness.serialization.tree import BYTES_KEY, PACKED_KEY, Tag, Tree, unpack

_COLLECTIONS = {Tag.LIST: list, Tag.TUPLE: tuple, Tag.SET: set, Tag.FROZENSET: frozenset}


def rebuild(tree: Tree, classes: Classes) -> Any:
    if type(tree) is dict:
        return {
            key if key > "\2" else _key(key, classes): rebuild(value, classes)
            for key, value in tree.items()
        }
    if type(tree) is not list:
        return tree
    tag, *parts = tree
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag]([rebuild(part, classes) for part in parts])
    match tag:
        case Tag.SCALAR:
            return SCALARS[SCALAR_TYPES[parts[0]]].rebuild(parts[1])
        case Tag.DATETIME:
            return rebuild_moment(datetime, parts)
        case Tag.TIME:
            return rebuild_moment(time, parts)
        case Tag.DEQUE:
            return deque([rebuild(part, classes) for part in parts[1:]], parts[0])
        case Tag.DEFAULTDICT:
            return defaultdict(DEFAULT_FACTORIES[parts[0]], rebuild(parts[1], classes))
    return _instance(tag, parts[0], parts[1:], classes)


def _key(key: str, classes: Classes) -> Any:
    data = key[1:].encode("latin-1")
    if key[0] == BYTES_KEY:
        return data
    assert key[0] == PACKED_KEY
    return rebuild(unpack(data), classes)


def _instance(tag: int, name: str, parts: list[Tree], classes: Classes) -> Any:
    cls: Any = classes.find(name)
    layout = classes.layout(cls)
    if tag != layout.tag or tag == Tag.OPAQUE:
        raise UnstorableError("class", f"{name} is not the kind of class that was stored")
    if tag in (Tag.TEXTUAL, Tag.ENUM):
        return cls(rebuild(parts[0], classes))
    fields_digest, contents, state = (rebuild(part, classes) for part in parts)
    if fields_digest != layout.fields_digest:
        raise UnstorableError("class", f"the fields of {name} have changed")
    if tag == Tag.ITEM:
        return _item(layout.fill(object.__new__(cls), state), contents)
    if tag == Tag.RECORD:
        return layout.fill(object.__new__(cls), state)
    return layout.fill(_subclass_instance(cls, layout.builtin, contents), state)


def _item(item: Any, values: dict[str, Any]) -> Any:
    item._values = {}
    for field in values:
        if field not in item.fields:
            # Some items declare a field when it is first set. The others raise KeyError.
            item[field] = values[field]
    item._values = values
    return item


def _subclass_instance(cls: type, builtin: Any, contents: Any) -> Any:
    instance = builtin.__new__(cls, contents)
    if isinstance(instance, dict):
        for key, value in contents.items():
            builtin.__setitem__(instance, key, value)
    elif isinstance(instance, list | set):
        builtin.__init__(instance, contents)
    return instance
