"""An item's fields as the feeds get them, and as they are kept for a later comparison."""

from typing import Any

from itemadapter import ItemAdapter

from scrapy_freshness.serialization.classes import Classes
from scrapy_freshness.serialization.flatten import Flattener
from scrapy_freshness.serialization.rebuild import rebuild
from scrapy_freshness.serialization.secrets import Secrets
from scrapy_freshness.serialization.tree import Tree, pack, unpack

Fields = dict[str, Any]

_classes = Classes()


def exported(item: Any) -> Fields:
    """A shallow copy, after the serializers that the item's class declares."""
    if type(item) is dict:
        return item.copy()
    if not ItemAdapter.is_item(item):
        return {"value": item}
    adapter = ItemAdapter(item)
    return {
        name: serializer(value)
        if (serializer := adapter.get_field_meta(name).get("serializer"))
        else value
        for name, value in adapter.items()
    }


def freeze(fields: Fields, secrets: Secrets) -> bytes:
    """A value that cannot be stored is kept as text, and a secret as `***`."""
    trees = {str(name): _flatten(value) for name, value in fields.items()}
    data = pack(trees)
    return pack(_hide(trees, secrets)) if secrets.found_in(data) else data


def thaw(data: bytes) -> Fields:
    return {name: _rebuild(tree) for name, tree in unpack(data).items()}


def differing(old: bytes, new: bytes) -> list[str]:
    """The names of the fields that differ, or that only one of the two has."""
    before, after = unpack(old), unpack(new)
    return [name for name in before | after if before.get(name, ()) != after.get(name, ())]


def _flatten(value: Any) -> Tree:
    flattener = Flattener(_classes)
    try:
        if not isinstance(value, str | int | float | None):
            value = ItemAdapter({"": value}).asdict()[
                ""
            ]  # so that no class of the spider is needed
        tree = flattener.flatten(value)
        return (
            tree if flattener.restorable and flattener.complete else flattener.flatten(str(value))
        )
    except Exception:  # a cycle, or whatever the value's own class raises
        return f"<{type(value).__name__}>"


def _rebuild(tree: Tree) -> Any:
    try:
        return rebuild(tree, _classes)
    except Exception:  # its class is gone, or not loaded. A tree ends in its contents
        return str(tree[-1])


def _hide(tree: Tree, secrets: Secrets) -> Tree:
    if isinstance(tree, str):
        return secrets.hide_known(tree)
    if isinstance(tree, bytes):
        return secrets.disguise(tree)
    if isinstance(tree, dict):
        return {secrets.hide_known(key): _hide(value, secrets) for key, value in tree.items()}
    return [_hide(value, secrets) for value in tree] if isinstance(tree, list) else tree
