"""What is left out when items are compared: ignored fields, and the order of shuffled lists."""

from collections.abc import Iterable, Sequence

from scrapy_freshness.serialization.tree import Tag, Tree, pack_sorted

_FILE_INFO = frozenset(["url", "path", "checksum", "status"])


class IgnoredFields:
    """A name counts at any depth. A path such as `offer.views` begins at the top."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = frozenset(names)
        self._paths = [name.split(".") for name in self._names if "." in name]
        self.matched: set[object] = set()

    def __contains__(self, key: object) -> bool:
        if is_ignored := key in self._names:
            self.matched.add(key)
        return is_ignored

    def __bool__(self) -> bool:
        return bool(self._names)

    def strip(self, tree: Tree) -> Tree:
        """Take all that is ignored out of a tree that was flattened whole, in place."""
        pending = [self.prune(tree)]
        drop_file_statuses(tree)
        while pending and self._names:
            if type(inner := pending.pop()) is dict:
                for name in self._names.intersection(inner):
                    del inner[name]
            pending += _children(inner)
        return tree

    def prune(self, tree: Tree) -> Tree:
        """Take the paths out of a tree, in place."""
        self.matched.update(".".join(path) for path in self._paths if _remove(tree, path))
        return tree


def drop_file_statuses(tree: Tree) -> None:
    """Take out, in place, whether a media pipeline has downloaded each file or had it already."""
    if isinstance(tree, dict) and tree.keys() >= _FILE_INFO:
        del tree["status"]
    for inner in _children(tree):
        drop_file_statuses(inner)


def sort_lists(tree: Tree) -> Tree:
    """Put every list in a tree in order, in place."""
    for inner in _children(tree):
        sort_lists(inner)
    if _is_list(tree):
        tree[1:] = sorted(tree[1:], key=pack_sorted)
    return tree


def holds_list(tree: Tree) -> bool:
    """Whether a tree has a list of several values."""
    return _is_list(tree) or any(map(holds_list, _children(tree)))


def _is_list(tree: Tree) -> bool:
    return type(tree) is list and len(tree) > 2 and tree[0] in (Tag.LIST, Tag.TUPLE)


def _children(tree: Tree) -> Iterable[Tree]:
    return tree.values() if type(tree) is dict else tree if type(tree) is list else ()


def _remove(tree: Tree, path: Sequence[str]) -> bool:
    if type(tree) is not dict:  # a list, or an object that has its fields among its parts
        return sum(_remove(inner, path) for inner in _children(tree)) > 0
    if len(path) > 1:
        return _remove(tree.get(path[0]), path[1:])
    return tree.pop(path[0], tree) is not tree
