"""A page as a light tree of boxes, whose leaves hold lines of text.

One read-only XSLT pass does the walk, because visiting lxml's elements from Python costs more than
parsing them.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files

from lxml import etree
from msgspec import Struct

from scrapy_freshness.detection.document import MAX_DEPTH, Element, UnreadableError
from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.html.labels import BLOCK, INLINE, LINK, MEDIA, TEXT, Label
from scrapy_freshness.detection.volatile import plain

_PROSE_LENGTH = 160
_LONGEST_LINE = 10_000
_NOTABLE = labels.MAIN | labels.H1 | labels.SELECTED
_WORDY = labels.CONSENT | labels.DIALOG | labels.FOOTER | labels.RELATED
_LINK_DISCOUNT = 0.6
_SUSPECT_WEIGHT = 0.1
_END_OF_LINE = "\x7f"

# The target of a link or an image, a state such as "disabled", or the text before that state.
Mark = tuple[int, str]


class Box(Struct, gc=False, eq=False):
    label: Label
    place: str  # the name of the nearest box that has a class or an id
    around: int  # the traits of this box and its ancestors
    holds: int  # the traits of this box and its descendants
    start: int  # its text is `Outline.lines[start:end]`
    children: list["Box"]
    end: int = 0
    size: int = 0  # characters
    linked: int = 0  # characters inside links
    links: int = 0
    weight: float = 0  # how much it looks like content

    def path_to(self, box: "Box") -> list["Box"]:
        path = [self]
        while path[-1] is not box:
            path.append(next(child for child in path[-1].children if child.contains(box)))
        return path

    def contains(self, other: "Box") -> bool:
        return self.start <= other.start and other.end <= self.end

    def is_furniture(self) -> bool:
        """A first guess, by name, before the main content is known."""
        traits = self.label.traits
        if not traits & labels.SUSPECT or self.holds & _NOTABLE:
            return False
        if traits & _WORDY or self.linked * 3 > self.size:
            return True
        # A wrapper can be named after the sidebar that it makes room for, and a menu can be food.
        is_ambiguous = not traits & (labels.HEADER | labels.SIDEBAR | labels.WIDGET | labels.SURE)
        return not is_ambiguous and not self.holds & (labels.PROSE | labels.ARTICLE)


class Outline(Struct):
    root: Box
    lines: list[str]
    leaves: list[Box]  # for each line, the smallest box around it
    marks: dict[int, list[Mark]]  # by line
    notable: list[Box]  # main landmarks, h1 headings, counters and what the user selected
    parents: list[Box]  # boxes with several children, inner ones first

    def text(self, box: Box) -> str:
        return " ".join(self.lines[box.start : box.end])

    def counter_lines(self) -> set[int]:
        """The lines of the small boxes that are named as counters."""
        counters = [box for box in self.notable if box.label.traits & labels.COUNTER]
        return {line for box in counters if box.size < 60 for line in range(box.start, box.end)}

    def targets(self, box: Box) -> list[str]:
        lines = range(box.start, box.end)
        return [url for line in lines for kind, url in self.marks.get(line, ()) if kind == LINK]


def prunable(found: dict[str, list[Element]]) -> set[str]:
    """The tags that may be left unread, given a page's `main`, `footer` and `h1` elements."""
    tags = {"nav"}
    if found["main"] and found["h1"]:  # or else a header may be the content's own
        tags.add("header")
    if len(found["footer"]) == 1:  # several belong to cards or comments
        tags.add("footer")
    for main in found["main"][:1]:
        tags -= {unclosed.tag for unclosed in main.iterancestors("nav", "header", "footer")}
    return tags


def flatten(root: Element, prunable: Iterable[str] = ()) -> bytes:
    """A page as a stream of events. Outside the content, the `prunable` tags are left unread."""
    try:
        return bytes(_stylesheet()(root, prunable=f"'{' '.join(prunable)}'"))
    except etree.XSLTApplyError:
        raise UnreadableError("it is nested too deeply") from None


def outline(stream: bytes) -> Outline:
    fields = iter(plain(stream.decode(errors="replace")).split("\ufdd0")[1:])
    try:
        return _build(zip(fields, fields, fields, strict=True))
    except (ValueError, IndexError):
        raise UnreadableError("it holds reserved characters") from None


@cache
def _stylesheet() -> etree.XSLT:
    source = files(__package__).joinpath("outline.xsl").read_bytes()
    return etree.XSLT(
        etree.XML(source), regexp=False, access_control=etree.XSLTAccessControl.DENY_ALL
    )


def _build(events: Iterator[tuple[str, str, str]]) -> Outline:
    """The hot loop of the detector, hence one function with its state in local variables."""
    box = top = Box(TEXT, "", 0, 0, 0, [])
    page = Outline(top, [], [], {}, [], [])
    lines = page.lines
    ancestors: list[Box] = []
    opened: list[int] = []
    # The line being read.
    line, linked, links, traits, in_link = "", 0, 0, 0, 0
    marks: list[Mark] = []

    def add(texts: list[str], size: int, linked: int, traits: int, is_last: bool) -> None:
        """Add lines to the box: as its own text if they are all that it holds, or as a leaf."""
        weight, leaf, start = size - _LINK_DISCOUNT * linked, box, len(lines)
        if box.children or not is_last:
            sizes = size, linked, links, weight
            leaf = Box(TEXT, box.place, box.around, traits, start, [], start + len(texts), *sizes)
            box.children.append(leaf)
        lines.extend(texts)
        page.leaves += [leaf] * len(texts)
        box.size += size
        box.weight += weight
        box.holds |= traits
        box.linked += linked
        box.links += links

    def end_line(is_last: bool) -> None:
        nonlocal line, linked, links, traits, marks
        text = line.strip()
        if text or marks or traits & labels.FIELD:
            if marks:
                page.marks[len(lines)], marks = marks, []
            # Sizes steer the rules, so they should not depend on how the source is indented.
            size = len(text) if len(text) > 400 or "  " not in text else len(" ".join(text.split()))
            traits |= labels.PROSE if size - linked > _PROSE_LENGTH else 0
            add([text], size, linked, traits, is_last)
        line, linked, links, traits = "", 0, 0, 0

    for source, target, text in events:
        if not source:
            kind = opened.pop()
            if kind == BLOCK:
                if line or marks or traits:
                    end_line(True)
                box = _close(page, box, ancestors.pop())
            elif kind == LINK:
                in_link -= 1
        else:
            label = labels.label_of(source)
            kind = label.kind
            if kind == BLOCK:
                if line or marks or traits:
                    end_line(False)
                ancestors.append(box)
                own = label.traits
                place = label.name if own or label.name != label.tag else box.place
                box = Box(label, place, box.around | own, own, len(lines), [])
            else:
                traits |= label.traits
            if label.marks:
                marks += label.marks
                if line:  # or else "disabled" could move from one size to the next unseen
                    marks.append((labels.ANCHOR, "".join(line[-400:].split())[-12:]))
            if kind == MEDIA:
                marks.append((MEDIA, target))
            elif target:
                marks.append((LINK, target))
                opened.append(LINK)
                in_link += 1
                links += 1
            else:
                opened.append(INLINE if kind else BLOCK)
                if len(opened) > MAX_DEPTH:
                    raise UnreadableError("it is nested too deeply")

        if not text or (not line and text.isspace()):
            continue
        if _END_OF_LINE in text:
            first, *whole, text = text.split(_END_OF_LINE)
            line += first
            if in_link:
                linked += len(first.strip())
            if line or marks or traits:
                end_line(False)
            if whole := [*filter(None, map(str.strip, whole))]:
                sizes = [*map(len, whole)]
                prose = labels.PROSE if max(sizes) > _PROSE_LENGTH and not in_link else 0
                size = sum(sizes)
                add(whole, size, size if in_link else 0, prose, False)
            text = text.lstrip()
        if len(line) > _LONGEST_LINE:
            end_line(False)  # or else appending to it would take quadratic time
        line += text
        if in_link:
            linked += len(text.strip())

    if opened:
        raise ValueError("an element is left open")
    page.root = top.children[0] if top.children else top
    return page


def _close(page: Outline, box: Box, parent: Box) -> Box:
    box.end = len(page.lines)
    if box.end > box.start:
        if own := box.label.traits:
            if own & (_NOTABLE | labels.COUNTER):
                page.notable.append(box)
            if box.is_furniture():
                box.weight *= _SUSPECT_WEIGHT
        if len(box.children) > 1:
            page.parents.append(box)
        parent.children.append(box)
        parent.size += box.size
        parent.linked += box.linked
        parent.links += box.links
        parent.holds |= box.holds
        parent.weight += box.weight
    return parent
