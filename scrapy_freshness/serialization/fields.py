"""An item's fields as the feeds get them, and as they are kept for a later comparison."""

from typing import Any

from itemadapter import ItemAdapter

from scrapy_freshness.serialization.ignored import IgnoredFields, sort_lists
from scrapy_freshness.serialization.secrets import Secrets
from scrapy_freshness.serialization.tree import Flattener, Tree, pack, rebuild, unpack

Fields = dict[str, Any]


def exported(item: Any) -> Fields:
    """A shallow copy of an item's fields, after the serializers that its class declares."""
    if type(item) is dict:
        return item.copy()
    if not ItemAdapter.is_item(item):
        return {"value": item}
    adapter = ItemAdapter(item)
    return {
        name: (adapter.get_field_meta(name).get("serializer") or (lambda same: same))(value)
        for name, value in adapter.items()
    }


def freeze(fields: Fields, secrets: Secrets) -> bytes:
    """Pack fields for the ledger. A value that cannot be stored becomes text, a secret `***`."""
    trees = {str(name): _flatten(value) for name, value in fields.items()}
    data = pack(trees)
    return pack(_hide(trees, secrets)) if secrets.found_in(data) else data


def thaw(data: bytes) -> Fields:
    """Unpack frozen fields. A value whose class is gone comes back as text."""
    return {name: _rebuild(tree) for name, tree in unpack(data).items()}


def differing(old: bytes, new: bytes) -> list[str]:
    """The names of the frozen fields that differ, or that only one of the two has."""
    before, after = unpack(old), unpack(new)
    return [name for name in before | after if before.get(name, ()) != after.get(name, ())]


def compare(old: bytes, new: bytes, ignored: IgnoredFields) -> dict[str, bool]:
    """The frozen fields that differ in what is not ignored, each with whether only in order."""
    before, after = ignored.strip(unpack(old)), ignored.strip(unpack(new))
    pairs = ((name, before.get(name, ()), after.get(name, ())) for name in before | after)
    return {name: sort_lists(a) == sort_lists(b) for name, a, b in pairs if a != b}


def _flatten(value: Any) -> Tree:
    flattener = Flattener()
    try:
        # Nested items become dicts, so that no class of the spider is needed to read them.
        if not isinstance(value, str | int | float | None):
            value = ItemAdapter({"value": value}).asdict()["value"]
        tree = flattener.flatten(value)
        return tree if flattener.restorable else flattener.flatten(str(value))
    except Exception:  # a cycle, or whatever the value's own class raises
        return f"<{type(value).__name__}>"


def _rebuild(tree: Tree) -> Any:
    try:
        return rebuild(tree)
    except Exception:  # its class is gone, or not loaded. A tree ends in its contents
        return str(tree[-1])


def _hide(tree: Tree, secrets: Secrets) -> Tree:
    match tree:
        case str():
            return secrets.hide_known(tree)
        case bytes():
            return secrets.disguise(tree)
        case dict():
            return {secrets.hide_known(key): _hide(value, secrets) for key, value in tree.items()}
        case list():
            return [_hide(value, secrets) for value in tree]
    return tree
