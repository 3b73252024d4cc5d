"""Finds a page's rows: the elements of a JSON array, or a run of like HTML elements."""

import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from lxml import etree

from scrapy_freshness.detection.document import Document, Element

MOST_ROWS = 2000
"""On one page. A page with more is read as one without rows."""

VALUE_BITS = 22
"""Of a mark. The bits above them name its field."""

_MOST_BYTES = 4 << 20
_MOST_FIELDS = 96  # of a row. The rest count as one
_MOST_DEPTH = 8  # of an array in a JSON document
_LIKENESS = 0.6  # the share of its run's usual parts that a row has
_RUNS_TRIED, _PARTS_COMPARED = 8, 30
_NOT_JSON = msgspec.DecodeError, UnicodeDecodeError, RecursionError, LookupError

Fields = Iterable[tuple[str, object]]
Span = tuple[int, int]


class Locator(msgspec.Struct, frozen=True, array_like=True):
    """Says where the rows are on each page of a list."""

    path: tuple[str | int, ...]  # JSON keys and indexes, or the tags down to the rows
    holder: str | None = None  # the first class of the rows' parents. None for JSON
    parts: tuple[str, ...] = ()  # the tags and classes that most of the rows have


class ListRow(msgspec.Struct, array_like=True, gc=False):
    marks: bytes  # for each field, 32 bits of its name and its value
    span: Span = (0, 0)  # of its bytes in the body. Empty if they cannot be cut out
    checked: float = 0.0  # when a download last showed it
    changes: float = 0.0  # that downloads have found in it, and the seconds that those covered
    exposure: float = 0.0


def json_of(document: Document) -> Any:
    """The object or array in a body, or None if it holds neither."""
    with suppress(*_NOT_JSON):
        if len(document.body) <= _MOST_BYTES and document.body[:64].lstrip()[:1] in (b"{", b"["):
            return msgspec.json.decode(document.body)
    return None


def tree_of(document: Document) -> Element | None:
    """The HTML tree of a body, or None if it is no page."""
    is_page = "html" in document.content_type.lower() or document.tree
    return document.parsed() if is_page and len(document.body) <= _MOST_BYTES else None


def locate(document: Document, outputs: int) -> Locator | None:
    """The rows of which a spider has most likely made so many items or requests."""
    if (value := json_of(document)) is not None:
        found = [
            (len(each), len(msgspec.json.encode(each)), Locator(path))
            for path, each in arrays(value)
        ]
    else:
        tree = tree_of(document)
        found = [] if tree is None else list(_runs(tree, outputs))
    best = max(found, key=lambda run: (run[0] == outputs > 1, run[0] > 1, run[1]), default=None)
    return best and best[2]


def read(document: Document, locator: Locator) -> list[ListRow] | None:
    """A page's rows. None if it has too many, and none at all if it is of another build."""
    if len(document.body) > _MOST_BYTES:
        return None
    if locator.holder is None:
        return _read_json(document.body, locator.path)
    if (tree := tree_of(document)) is None:
        return []
    elements = [tree]
    for tag in locator.path:
        elements = [child for each in elements for child in each if child.tag == tag]
    if len(elements) > 2 * MOST_ROWS:
        return None
    rows = _like([e for e in elements if _first_class(e.getparent()) == locator.holder], locator)
    if len(rows) > MOST_ROWS:
        return None
    spans = _spans(document.body, tree, rows) or [(0, 0)] * len(rows)
    return [ListRow(_marks(_html_fields(row)), span) for row, span in zip(rows, spans, strict=True)]


def splice(body: bytes, slots: Sequence[Span], rows: Sequence[bytes]) -> tuple[bytes, list[Span]]:
    """A body with other rows in the places of its own, and their spans. All else stays as it is."""
    pieces, spans, at, size = list[bytes](), [], 0, 0
    for (start, end), row in zip(slots, rows, strict=True):
        pieces += body[at:start], row
        size, at = size + start - at + len(row), end
        spans.append((size - len(row), size))
    return b"".join([*pieces, body[at:]]), spans


def differing_fields(old: ListRow, new: ListRow) -> set[int]:
    if old.marks == new.marks:
        return set()
    return {mark >> VALUE_BITS for mark in set(array("I", old.marks)) ^ set(array("I", new.marks))}


def arrays(
    value: Any, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], list[Any]]]:
    """Each array that is not inside a row of another, with its path."""
    if isinstance(value, list) and value:
        yield path, value
    if len(path) < _MOST_DEPTH and isinstance(value, dict):
        for key, inner in islice(value.items(), _MOST_FIELDS):
            yield from arrays(inner, (*path, key))
    elif len(path) < _MOST_DEPTH and isinstance(value, list) and len(value) == 1:
        yield from arrays(value[0], (*path, 0))


def json_fields(value: Any, name: str = "") -> Iterator[tuple[str, object]]:
    """Each value in a row, by its path. An array inside an object is one value."""
    if isinstance(value, dict) or (isinstance(value, list) and not name):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from json_fields(inner, f"{name}.{key}")
    else:
        yield name, value


def _read_json(body: bytes, path: Sequence[str | int]) -> list[ListRow] | None:
    decode, rows = msgspec.json.decode, []
    try:
        part: Any = body
        for step in path:
            kind: Any = dict[str, msgspec.Raw] if isinstance(step, str) else list[msgspec.Raw]
            part = decode(part, type=kind)[step]
        if len(elements := decode(part, type=list[msgspec.Raw])) > MOST_ROWS:
            return None
        end = body.index(part)
        for element in map(bytes, elements):
            end = body.index(element, end + 1) + len(element)
            rows.append(ListRow(_marks(json_fields(decode(element))), (end - len(element), end)))
    except _NOT_JSON:
        return []
    return rows


def _marks(fields: Fields) -> bytes:
    digests = [
        (zlib.crc32(name.encode(errors="replace")), zlib.crc32(ascii(value).encode()))
        for name, value in fields
    ]
    if rest := digests[_MOST_FIELDS:]:
        digests[_MOST_FIELDS:] = [(0, sum(value for _, value in rest))]
    mask = (1 << VALUE_BITS) - 1
    return array("I", [name & ~mask | value & mask for name, value in digests]).tobytes()


def _html_fields(row: Element) -> Iterator[tuple[str, object]]:
    seen, classes = Counter[str](), []
    for element in row.iter(etree.Element):
        label = "" if element is row else f"{element.tag}.{_first_class(element)}"
        seen[label] += 1
        name = f"{label}#{seen[label]}"
        texts = element.text, *(child.tail for child in element)
        if text := " ".join(" ".join(filter(None, texts)).split()):
            yield name, text
        for attribute, value in element.items():
            if attribute == "class":
                classes.append(value)
            else:
                yield f"{name}@{attribute}", value
    yield "@class", classes


def _runs(tree: Element, outputs: int) -> Iterator[tuple[int, int, Locator]]:
    """The largest runs of like elements, outer ones first: their rows, their text and locators."""
    groups, level = defaultdict[Locator, list[Element]](list), [((), tree)]
    while level:
        inner: list[Any] = []
        for path, parent in level:
            holder = _first_class(parent)
            for child in parent.iterchildren(etree.Element):
                if child.tag not in ("script", "style", "select", "svg"):
                    inner.append((longer := (*path, child.tag), child))
                    groups[Locator(longer, holder)].append(child)
        level = inner
    fewest = max(2, outputs // 3)
    sizes = {k: _size(each) for k, each in groups.items() if fewest <= len(each) <= 2 * MOST_ROWS}
    for place in sorted(sizes, key=lambda each: -sizes[each])[:_RUNS_TRIED]:
        counts = Counter(part for element in groups[place] for part in _parts(element))
        usual = sorted(part for part, count in counts.items() if count > 0.6 * len(groups[place]))
        locator = Locator(place.path, place.holder, tuple(usual))
        rows = _like(groups[place], locator)
        yield len(rows), _size(rows), locator


def _like(elements: list[Element], locator: Locator) -> list[Element]:
    least = _LIKENESS * len(locator.parts)
    return [each for each in elements if len(_parts(each).intersection(locator.parts)) >= least]


def _parts(row: Element) -> set[str]:
    return {
        f"{element.tag}.{name}"
        for element in islice(row.iter(etree.Element), _PARTS_COMPARED)
        for name in ("", *element.get("class", "").split())
    }


def _size(elements: list[Element]) -> int:
    return sum(len(element.xpath("normalize-space()")) for element in elements)


def _first_class(element: Element) -> str:
    return "".join(element.get("class", "").split()[:1])


def _spans(body: bytes, tree: Element, rows: list[Element]) -> list[Span] | None:
    """Where the rows lie in the source. None if its tags are not those of the tree, one for one."""
    if not rows:
        return []
    name, parent = rows[0].tag, rows[0].getparent().tag
    pattern = rb"<!--.*?(?:-->|\Z)|<(script|style|textarea)\b.*?(?:</\1|\Z)|(<%b(?=[\s>/]))"
    pattern += rb"|(</%b\s*>)|(</%b\s*>)"
    tag, outer = re.escape(name.encode()), re.escape(parent.encode())
    found = re.finditer(pattern % (tag, tag, outer), body, re.DOTALL | re.IGNORECASE)
    tags = [each for each in found if each.lastindex in (2, 3, 4)]
    opening = [at for at, each in enumerate(tags) if each[2]]
    numbers = {element: number for number, element in enumerate(tree.iter(name))}
    if len(opening) != len(numbers):
        return None
    are_closed, spans = sum(bool(each[3]) for each in tags) == len(opening), []
    for row in rows:
        at, depth = opening[numbers[row]], 0
        if not are_closed and next(row.iterdescendants(name, parent), None) is not None:
            return None
        for each in (tags[later] for later in range(at + 1, len(tags))):
            depth += bool(each[2]) - bool(each[3])
            if depth < 0 or not are_closed:  # without an end tag, a row ends at the next tag
                spans.append((tags[at].start(), each.end() if each[3] else each.start()))
                break
    return spans if len(spans) == len(rows) else None
