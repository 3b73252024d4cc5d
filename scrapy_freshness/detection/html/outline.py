"""A page as a light tree of boxes, whose leaves are runs of text.

One read-only XSLT pass does the walk, because visiting lxml's elements from Python costs more than
parsing them.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from lxml import etree
from msgspec import Struct

from scrapy_freshness.detection.document import MAX_DEPTH, Element, UnreadableError
from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.html.labels import BLOCK, LABELS, LINK, MEDIA, PROSE, TEXT, Label
from scrapy_freshness.detection.volatile import plain

_PROSE_LENGTH = 160
_NOTABLE = labels.MAIN | labels.H1 | labels.SELECTED


class Box(Struct, gc=False, eq=False):
    label: Label
    place: str  # the name of the nearest box that has a class or an id
    around: int  # the traits of this box and its ancestors
    holds: int  # the traits of this box and its descendants
    start: int  # its leaves are `Outline.leaves[start:end]`
    children: list["Box"]
    end: int = 0
    size: int = 0  # characters
    linked: int = 0  # characters inside links
    links: int = 0
    weight: float = 0  # how much it looks like content
    text: str = ""
    marks: list[tuple[int, str]] | None = None  # link and image targets, and states

    def contains(self, other: "Box") -> bool:
        return self.start <= other.start and other.end <= self.end


class Outline(Struct):
    root: Box
    leaves: list[Box]
    notable: list[Box]  # main landmarks, h1 headings and what the user selected
    parents: list[Box]  # boxes with several children, inner ones first

    def text(self, box: Box) -> str:
        return " ".join([leaf.text for leaf in self.leaves[box.start : box.end]])


def outline(root: Element, prune: bool) -> Outline:
    """With `prune`, menus and footers outside the content are left unread."""
    try:
        stream = str(_stylesheet()(root, prune="true()" if prune else "false()"))
    except etree.XSLTApplyError:
        raise UnreadableError("it is nested too deeply") from None
    fields = iter(plain(f"\ufdd0body\ufdd0\ufdd0{stream}\ufdd0\ufdd0\ufdd0").split("\ufdd0")[1:])
    try:
        return _build(zip(fields, fields, fields, strict=True))
    except (ValueError, IndexError):
        raise UnreadableError("it holds reserved characters") from None


@cache
def _stylesheet() -> etree.XSLT:
    source = files(__package__).joinpath("outline.xsl").read_bytes()
    return etree.XSLT(etree.XML(source), access_control=etree.XSLTAccessControl.DENY_ALL)


def _build(events: Iterator[tuple[str, str, str]]) -> Outline:
    """The hot loop of the detector, hence one function with its state in local variables."""
    leaves: list[Box] = []
    notable: list[Box] = []
    parents: list[Box] = []
    box = top = Box(TEXT, "", 0, 0, 0, [])
    ancestors: list[Box] = []
    opened: list[int] = []
    # The run of text being read.
    run, linked, links, traits, in_link = "", 0, 0, 0, 0
    marks: list[tuple[int, str]] = []

    for source, target, text in events:
        if source:
            label = LABELS[source]
            kind = label.kind
        else:
            kind = opened.pop()

        if kind == BLOCK or kind == labels.BREAK:
            if run or marks or traits:
                run = run.strip()
                if run or marks or traits & labels.FIELD:
                    size, index = len(run), len(leaves)
                    if size - linked > _PROSE_LENGTH:
                        traits |= PROSE
                    if source or box.children:
                        leaf = Box(TEXT, box.place, box.around, traits, index, [], index + 1)
                        leaf.size, leaf.linked, leaf.links = size, linked, links
                        box.children.append(leaf)
                    else:
                        leaf = box
                    leaf.text, leaf.marks = run, marks
                    leaves.append(leaf)
                    box.size += size
                    box.linked += linked
                    box.links += links
                    box.holds |= traits
                    leaf.weight = weight = size - 0.6 * linked
                    if leaf is not box:
                        box.weight += weight
                    marks = []
                run, linked, links, traits = "", 0, 0, 0
            if not source:
                parent = ancestors.pop()
                box.end = len(leaves)
                if box.end > box.start:
                    if own := box.label.traits:
                        if own & _NOTABLE:
                            notable.append(box)
                        if own & labels.SUSPECT and not box.holds & _NOTABLE:
                            box.weight *= 0.1
                    if len(box.children) > 1:
                        parents.append(box)
                    parent.children.append(box)
                    parent.size += box.size
                    parent.linked += box.linked
                    parent.links += box.links
                    parent.holds |= box.holds
                    parent.weight += box.weight
                box = parent
            elif kind == BLOCK:
                ancestors.append(box)
                opened.append(BLOCK)
                if len(opened) > MAX_DEPTH:
                    raise UnreadableError("it is nested too deeply")
                own = label.traits
                place = box.place if label.name == label.tag and not own else label.name
                box = Box(label, place, box.around | own, own, len(leaves), [])
                if label.state:
                    marks.append((labels.INLINE, label.state))
        elif not source:
            if kind == LINK:
                in_link -= 1
        else:
            traits |= label.traits
            if label.state:
                marks.append((labels.INLINE, label.state))
            if kind == MEDIA:
                marks.append((MEDIA, target))
            elif target:
                marks.append((LINK, target))
                opened.append(LINK)
                in_link += 1
                links += 1
            else:
                opened.append(labels.INLINE)

        if text and (run or not text.isspace()):
            run += text
            if in_link:
                linked += len(text.strip())

    if opened:
        raise ValueError("an element is left open")
    return Outline(top.children[0] if top.children else top, leaves, notable, parents)
