"""What one row of a list shows, without the parts that move by themselves."""

import re
from typing import Any

from lxml import etree

from scrapy_freshness.detection.content import Regions
from scrapy_freshness.detection.document import Element
from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.records import clean
from scrapy_freshness.detection.volatile import is_count, steady, words

_RANK = re.compile(r"^#?\d{1,3}[.)](?: |$)")
_UNSHOWN = frozenset(["script", "style", "template", "svg"])
_WITHIN_A_LINE = frozenset(["a", "b", "strong", "em", "u", "font", "sup", "sub", "code", "abbr"])
_TELLING_ATTRIBUTES = "class", "disabled", "checked"


def steady_data(row: Any) -> Any:
    """A row of JSON without its counters, tokens and ages."""
    return clean(row, "row", Regions())


def steady_lines(row: Element) -> list[str]:
    """The lines of an HTML row without its counters and ages, then its states, as "soldout"."""
    pieces, states = list[str](), list[str]()
    headers = [
        words("".join(each.itertext())) for each in row.xpath("self::tr/ancestor::table[1]//th")
    ]
    cells = zip(row, headers, strict=False) if len(row) == len(headers) else ()
    counts = {cell for cell, name in cells if is_count(words("".join(cell.itertext())), name)}
    for event, element in (walk := etree.iterwalk(row, events=("start", "end", "comment"))):
        if event == "comment":
            pieces.append(element.tail or "")
            continue
        named = (
            f"{name}={element.get(name)}" for name in _TELLING_ATTRIBUTES if name in element.attrib
        )
        label = labels.label_of("\ufdd1".join([element.tag, *named]))
        is_block = label.kind == labels.BLOCK and element.tag not in _WITHIN_A_LINE
        pieces.append("\0" if is_block else " ")
        if event == "end":
            pieces.append((element is not row and element.tail) or "")
        elif element.tag in _UNSHOWN or element in counts or label.traits & labels.COUNTER:
            walk.skip_subtree()
        else:
            pieces.append(element.text or "")
            states += (state for kind, state in label.marks if kind == labels.INLINE)
    lines = list(filter(None, map(words, "".join(pieces).split("\0"))))
    kept = [
        line for line, last in zip(lines, ["", *lines], strict=False) if not is_count(line, last)
    ]
    return [steady(line if at else _RANK.sub("", line)) for at, line in enumerate(kept)] + states
