"""Finds the row that each of a page's requests came from, and a digest of what that row shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from lxml import etree

from scrapy_freshness.detection import Document, steady_data, steady_lines
from scrapy_freshness.detection.content import digest
from scrapy_freshness.detection.document import Element
from scrapy_freshness.lists.rows import MOST_ROWS, arrays, json_fields, json_of, tree_of

_WORD = re.compile(r"[^\W_]+")
_MOST_CANDIDATES = 50
_MOST_KEYS = 16  # fields of a JSON row that are tried for its link
_MOST_ROWS_A_LINK = 3  # more share an author or a category
_LONGEST_ROW = 20_000


class _Targets:
    """Requests by their words, since a spider may wrap a link, strip it, or build one of an id."""

    def __init__(self, texts: Sequence[str]) -> None:
        # Repeats count apart, since an id may also be a word that all share, as in /shop/7/item/7.
        repeats = [Counter(_words(text)) for text in texts]
        pairs = [[(word, n) for word in each for n in range(each[word])] for each in repeats]
        counts, most = Counter(pair for own in pairs for pair in own), max(len(texts) / 2, 1)
        self._words = list(map(set, repeats))
        self._telling = [{word for word, n in own if counts[word, n] <= most} for own in pairs]

    def match(self, values: Sequence[str]) -> dict[int, int]:
        """For each request that one of the values has led to, the index of that value."""
        words, holders = [set(_words(value)) for value in values], defaultdict[str, list[int]](list)
        for index, own in enumerate(words):
            for word in own:
                holders[word].append(index)
        matches = {}
        for target, (every, telling) in enumerate(zip(self._words, self._telling, strict=True)):
            rarest = sorted((holders[word] for word in telling if word in holders), key=len)[:2]
            scores = {
                index: (len(words[index] & telling), len(words[index] & every) / len(words[index]))
                for indexes in rarest
                for index in indexes[:_MOST_CANDIDATES]
            }
            best = max(scores, key=scores.__getitem__, default=None)
            if best is not None and (2 * scores[best][0] > len(telling) or scores[best][1] == 1):
                matches[target] = best
        return matches


def row_digests(document: Document, requests: Sequence[str]) -> dict[int, int]:
    """A digest of the row behind each request, by the request's index, wherever the row stands.

    A request is given as its URL and its body. A row that shows only a link has no digest.
    """
    if len(requests) > 2 * MOST_ROWS:
        return {}
    if (value := json_of(document)) is not None:
        return dict(_json_digests(value, _Targets(requests)))
    tree = tree_of(document)
    return {} if tree is None else dict(_html_digests(tree, _Targets(requests)))


def _json_digests(value: Any, targets: _Targets) -> Iterator[tuple[int, int]]:
    for _, rows in arrays(value):
        columns = defaultdict[str, dict[str, int]](dict)
        for index, row in enumerate(rows if len(rows) <= MOST_ROWS else ()):
            for name, field in json_fields(row):
                if type(field) in (str, int) and " " not in str(field):
                    columns[name][str(field)] = index
        # A field that leads to the pages has another value in each row.
        keys = [column for column in columns.values() if len(column) == len(rows)][:_MOST_KEYS]
        best = max((targets.match(list(column)) for column in keys), key=len, default={})
        for target, index in best.items() if len(columns) > 1 and len(best) > 1 else ():
            yield target, digest(repr(steady_data(rows[index])))


def _html_digests(tree: Element, targets: _Targets) -> Iterator[tuple[int, int]]:
    anchors = defaultdict[str, list[Element]](list)
    for anchor in tree.iter("a"):
        anchors[anchor.get("href", "")].append(anchor)
    hrefs = list(anchors)
    # Links that lie alike in the tree are of one run. Each has the largest box without another.
    runs = defaultdict[tuple[str, ...], list[tuple[int, list[Element]]]](list)
    for target, index in targets.match(hrefs).items():
        for anchor in anchors[hrefs[index]]:
            boxes = [anchor, *anchor.iterancestors()]
            runs[tuple(box.tag for box in boxes)].append((target, boxes))
    rows = defaultdict[int, dict[Element, int]](dict)
    for run in runs.values():
        owners = Counter(box for box, _ in {(b, target) for target, boxes in run for b in boxes})
        for target, boxes in run:
            if len(own := [box for box in boxes if owners[box] == 1]) in range(1, len(boxes)):
                rows[target][own[-1]] = len(etree.tostring(own[-1], with_tail=False))
    chosen = {
        target: row
        for target, sizes in rows.items()
        if sizes[row := max(sizes, key=sizes.__getitem__)] <= _LONGEST_ROW
        if len(sizes) <= _MOST_ROWS_A_LINK and _says_more(row)
    }
    lines = {target: steady_lines(row) for target, row in chosen.items()}
    firsts = sorted(int(each[0]) for each in lines.values() if each and _is_rank(each[0]))
    is_ranked = len(firsts) > 1 and firsts == [*range(firsts[0], firsts[0] + len(firsts))]
    for target, shown in lines.items():
        yield target, digest("".join("|".join(shown[is_ranked:]).split()))


def _is_rank(line: str) -> bool:
    return line.isdecimal() and len(line) < 7


def _says_more(row: Element) -> bool:
    """Whether a row has more than the name of what it links to."""
    texts = [text for text in row.itertext() if not text.isspace()]
    return len(texts) > 1


def _words(text: str) -> list[str]:
    return _WORD.findall(unquote(unquote(text[:2000])))
