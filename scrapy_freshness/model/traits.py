"""The groups that a page belongs to. Pages of one group tend to change alike, and together."""

import re
from typing import NamedTuple

from xxhash import xxh32_intdigest

from scrapy_freshness import urls

# Each group of the tree lies inside the one before. Twins cut across the tree.
TREE = ("kind", "section", "branch", "folder", "stem")
GROUPS = (*TREE, "unused", "twin")  # the columns of a stored history's `groups`
KIND, SECTION, FOLDER, TWIN = map(GROUPS.index, ("kind", "section", "folder", "twin"))

_DIGITS = re.compile(r"\d+")
_FIRST_WORD = re.compile(r"[^-_.]*")


class Traits(NamedTuple):
    """What is known of a page apart from its changes."""

    url: str
    kind: str  # names the callback
    cluster: str | None  # the user's own grouping, which overrules the others


def host_id(host: str) -> int:
    return _digest(host)


def locate(traits: Traits) -> tuple[int, list[int]]:
    """A page's host id, and the id of its group for each of GROUPS."""
    host = urls.host(traits.url)
    _, path, query = urls.split(traits.url)
    *folders, name = path.strip("/").split("/")
    if folders and name.startswith("index."):
        name = folders.pop()
    twin = _digest(f"{host} {name if folders else f'{name}?{query}'}")
    if traits.cluster is not None:
        return host_id(host), [_digest(f"cluster {traits.cluster}")] * len(TREE) + [0, twin]
    shape = _DIGITS.sub("0", "/".join(folders)).split("/")
    word = _FIRST_WORD.findall(name)[0]
    kind = f"{host} {traits.kind}"
    names = (
        kind,
        f"{kind} {shape[0]}",
        f"{kind} {shape[: max(1, len(shape) - 1)]}",
        f"{kind} {shape}",
        f"{kind} {shape} {_DIGITS.sub('0', word)}",
    )
    return host_id(host), [*map(_digest, names), 0, twin]


def _digest(text: str) -> int:
    return xxh32_intdigest(text.encode(errors="replace"))
