"""Names for classes, and the way back from a name to a class that is already loaded."""

import sys
from typing import Any

from scrapy_freshness.serialization.errors import UnstorableError


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def is_findable(cls: type) -> bool:
    """Whether the name of a class leads back to it. That of a local class does not."""
    return _look_up(class_name(cls)) is cls


def storable_name(cls: type) -> str:
    """The name of a class, for `find_class`. Raises UnstorableError if that would not find it."""
    if not is_findable(cls):
        raise UnstorableError("class", f"{class_name(cls)} cannot be found by its name")
    return class_name(cls)


def find_class(name: str, base: type = object) -> Any:
    """The loaded subclass of `base` that has this name. Nothing is imported."""
    cls = _look_up(name)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise UnstorableError("class", f"{name} is not a loaded subclass of {base.__name__}")
    return cls


def _look_up(name: str) -> object:
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr: a module's __getattr__ may import.
        found = getattr(found, "__dict__", {}).get(part)
    return found
