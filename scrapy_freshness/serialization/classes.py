"""Names for classes, and the way back from a name to a class that is already loaded."""

import sys
from collections import OrderedDict
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any
from uuid import UUID

from itemadapter import ItemAdapter
from scrapy import Item
from xxhash import xxh32_intdigest

from scrapy_freshness.serialization.errors import UnstorableError
from scrapy_freshness.serialization.tree import Tag

_TEXTUAL = (Decimal, UUID, PurePath, Fraction, IPv4Address, IPv6Address)
_BUILTINS = (OrderedDict, dict, list, tuple, set, frozenset, str, bytes, int, float)
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_MAX_CLASSES = 1024


@dataclass(frozen=True, slots=True)
class Layout:
    """How the instances of a class are taken apart and put together."""

    tag: Tag
    name: str
    findable: bool
    builtin: Any
    slots: tuple[str, ...]
    fields: frozenset[str]
    fields_digest: int

    def state(self, instance: object) -> dict[str, Any]:
        """An instance's attributes as they lie in memory, past any property or converter."""
        state = dict(getattr(instance, "__dict__", ()))
        state.pop("__orig_class__", None)
        for slot in self.slots:
            try:
                state[slot] = object.__getattribute__(instance, slot)
            except AttributeError:
                continue
        return state

    def fill(self, instance: object, state: dict[str, Any]) -> Any:
        """Put attributes back, so that no validator or converter works on a value twice."""
        for name, value in state.items():
            if name in self.slots:
                object.__setattr__(instance, name, value)
            else:
                vars(instance)[name] = value
        return instance


class Classes:
    """The classes that one crawl has met. It never imports anything."""

    def __init__(self) -> None:
        self._layouts: dict[type, Layout] = {}

    def layout(self, cls: type) -> Layout:
        if layout := self._layouts.get(cls):
            return layout
        if len(self._layouts) >= _MAX_CLASSES:  # a callback that defines a class at each call
            self._layouts.clear()
        name, tag = class_name(cls), _tag(cls)
        fields = _fields(cls, tag)
        layout = self._layouts[cls] = Layout(
            tag=tag,
            name=name,
            findable=tag is not Tag.OPAQUE and self.names(cls),
            builtin=_builtin(cls),
            slots=_slots(cls),
            fields=frozenset(fields),
            fields_digest=xxh32_intdigest(" ".join(fields).encode()) if fields else 0,
        )
        return layout

    def names(self, cls: type) -> bool:
        """Whether the name of this class leads back to it."""
        return self._look_up(class_name(cls)) is cls

    def find(self, name: str) -> type:
        if cls := self._look_up(name):
            return cls
        raise UnstorableError("class", f"{name} is not the name of a loaded class")

    def _look_up(self, name: str) -> type | None:
        module, _, path = name.partition(":")
        found: object = sys.modules.get(module)
        for part in path.split("."):
            # Not getattr: a module's __getattr__ may import.
            found = getattr(found, "__dict__", {}).get(part)
        return found if isinstance(found, type) else None


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _tag(cls: type) -> Tag:
    if issubclass(cls, Enum):
        return Tag.ENUM
    if issubclass(cls, Item):
        return Tag.ITEM
    if _is_textual(cls):
        return Tag.TEXTUAL
    builtin = _builtin(cls)
    # A base written in C may hold state that no attribute shows.
    if not all(map(_is_python_class, set(cls.__mro__) - set((builtin or object).__mro__))):
        return Tag.OPAQUE
    if builtin:
        return Tag.SUBCLASS
    return Tag.RECORD if ItemAdapter.is_item_class(cls) else Tag.OPAQUE


def _fields(cls: type, tag: Tag) -> list[str]:
    """The declared fields, without which an instance is not whole."""
    if tag is Tag.RECORD:
        return sorted(ItemAdapter.get_field_names_from_class(cls) or ())
    return list(getattr(cls, "_fields", ())) if issubclass(cls, tuple) else []


def _is_python_class(cls: type) -> bool:
    # typing.Generic is written in C since Python 3.12, and holds nothing.
    return (
        cls.__module__ == "typing" or cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    )


def _is_textual(cls: type) -> bool:
    """Whether `cls(str(value))` gives the value back. A user's subclass may hold more."""
    package = cls.__module__.partition(".")[0]
    if package in ("pydantic", "pydantic_core"):
        return cls.__name__.endswith(("Url", "Dsn")) and not issubclass(cls, str)
    return package in sys.stdlib_module_names and issubclass(cls, _TEXTUAL)


def _builtin(cls: type) -> type | None:
    return next((base for base in _BUILTINS if issubclass(cls, base)), None)


def _slots(cls: type) -> tuple[str, ...]:
    attributes = {name: value for base in cls.__mro__[::-1] for name, value in vars(base).items()}
    return tuple(
        name
        for name, value in attributes.items()
        if isinstance(value, MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    )
