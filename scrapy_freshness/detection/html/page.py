"""Turns a parsed page into content."""

import re
from copy import deepcopy
from functools import partial
from urllib.parse import urljoin

from lxml import etree
from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import targets
from scrapy_freshness.detection.content import Block, Content, Region, Zone, block, digest
from scrapy_freshness.detection.document import MAX_DEPTH, Document, Element, UnreadableError
from scrapy_freshness.detection.html import cards, embedded, labels, phrases
from scrapy_freshness.detection.html.main_content import path_to
from scrapy_freshness.detection.html.outline import Box, outline
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.selectors import Selection
from scrapy_freshness.detection.volatile import LONGEST_LINE, is_count, plain, steady

_THIN = 200  # characters of main content, below which a page may be a shell for its scripts
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_NUMBERS = re.compile(r"\d+")
_SPACED_DIGITS = re.compile(r"(?<=\d)\s+(?=\d)")
_INDENTED = re.compile(r"[ \t\r]+$", re.MULTILINE)
_SHORT_AGE = re.compile(r"\b\d+ ?(?:[smhdwy]|mo|min)\b")
_DATETIME = re.compile(r"datetime=\S*")
# libxml2 stops at a depth of 2048 and drops the rest, so a cut-off page ends that deep.
_LAST_DEPTH = etree.XPath("count(descendant::*[last()]/ancestor::*)")


def read_page(document: Document, selection: Selection, whole: bool) -> Content:
    """With `whole`, the text of noise is kept too, to show it to a person."""
    root = document.parsed()
    if len(document.body) > 3 * MAX_DEPTH and _LAST_DEPTH(root) > MAX_DEPTH:
        raise UnreadableError("it is nested too deeply")
    selected, ignored = False, []
    if selection.matches(root):
        root = deepcopy(root)
        selected, ignored = selection.apply(root)
    layout = _lay_out(root, selected, prune=not whole and not selected)
    visible = _fill(layout, document.url, whole)

    shown = sum(len(block.text) for block in layout.content.blocks)
    head = embedded.read_head(root)
    regions = [region for region in layout.regions if region.blocks or region.zone == Zone.NOISE]
    is_empty = not selected and all(region.zone >= Zone.SIDE for region in regions)
    data = embedded.read_scripts(root, is_shell=shown < _THIN, selected=selected)
    if ignored:
        blocks = [block(text, "ignore selectors") for text in ignored]
        regions.append(Region("ignore selectors", Zone.NOISE, "your selector", blocks))
    has_data = any(region.zone == Zone.MAIN for region in data)
    return Content(
        regions + data + (head.selected if selected else head.regions),
        title=head.title,
        heading=" ".join(layout.outline.text(layout.heading).split()) if layout.heading else "",
        template=_template(layout),
        login_form=_has_login_form(layout, shown),
        is_empty=is_empty and not has_data,
        is_blank=not layout.outline.leaves and not has_data and not ignored,
        visible=visible,
        cards=partial(cards.card_digests, layout, _base_url(document.url, head.base)),
    )


def _lay_out(root: Element, selected: bool, prune: bool) -> Layout:
    layout = Layout(outline(root, prune))
    if selected:
        layout.select()
    elif prune and layout.outline.root.holds & labels.PRUNED and layout.outline.root.weight < 40:
        # Next to nothing is left, so the content may be inside a menu that was never closed.
        return _lay_out(root, selected, prune=False)
    else:
        layout.divide()
    return layout


def _fill(layout: Layout, url: str, whole: bool) -> int:
    """Give each region its blocks and its digest, and return the digest of all that counts."""
    origin = found[0] if (found := _ORIGIN.match(url)) else ""
    verbatim = layout.outline.root.holds & labels.SELECTED
    wording = Region("buttons", Zone.WORDING, "the wording of a button")
    digests, above = [], ""
    for leaf, region in zip(layout.outline.leaves, layout.owners, strict=True):
        text = leaf.text
        if region.zone == Zone.NOISE:
            if whole:
                region.blocks.append(block(" ".join(text.split()), leaf.place))
            digests.append(0)
            continue
        said = text
        if leaf.label.tag == "pre":
            said = _INDENTED.sub("", text).replace(" ", "·").replace("\n", "¶")
        elif not verbatim and (leaf.size <= 2 * LONGEST_LINE or leaf.holds & labels.TIME):
            said = _steady_text(leaf, above)
            if leaf.linked and _is_call_to_action(leaf):
                wording.blocks.append(block(" ".join(text.lower().split()), leaf.place))
                said = text = ""
        if leaf.marks:
            said += _marks(leaf, origin, has_moved=said is not text)
        above = text
        if not said:
            digests.append(0)
            continue
        # White space is dropped, not collapsed: formatters add it around inline elements.
        value = xxh3_64_intdigest(said.encode().translate(None, b" \t\n\r\f")) >> 1
        region.blocks.append(Block(text, value, leaf.place))
        digests.append(value)

    by_region: dict[int, list[int]] = {id(region): [] for region in layout.regions}
    counted = []
    for value, region in zip(cards.shuffled_digests(layout, digests), layout.owners, strict=True):
        if value:
            by_region[id(region)].append(value)
            if region.zone < Zone.SIDE:
                counted.append(value)
    for region in layout.regions:
        if region.blocks:
            region.in_body = True
            region.digest = cards.in_any_order(by_region[id(region)])
    if wording.blocks:
        wording.blocks.sort(key=lambda block: block.digest)
        layout.regions.append(wording.seal())
    return cards.in_any_order(counted)


def _steady_text(leaf: Box, above: str) -> str:
    text = leaf.text
    traits = leaf.holds | leaf.label.traits
    if leaf.size < 60:
        if leaf.around & labels.COUNTER and not phrases.PRICE.search(text):
            return _NUMBERS.sub("", text).replace(",", "").replace(".", "") or "0"
        if text[:1].isdigit():
            if is_count(text, above):
                return "0"
            if leaf.size < 8 and traits & labels.TIME and _SHORT_AGE.fullmatch(text):
                return "\ufdd2"
            if " " in text and steady(text) is text:
                return _SPACED_DIGITS.sub("_", text)
    elif leaf.size > LONGEST_LINE and not traits & labels.TIME:
        return text if len(" ".join(text.split())) > LONGEST_LINE else steady(text)
    return steady(text, bool(traits & labels.TIME))


def _is_call_to_action(leaf: Box) -> bool:
    """A link dressed as a button, whose label says nothing of price or availability."""
    return bool(
        leaf.holds & labels.BUTTON
        and leaf.links == 1
        and leaf.size <= min(leaf.linked, 40)
        and not _NUMBERS.search(leaf.text)
        and not phrases.AVAILABILITY.search(leaf.text)
    )


def _marks(leaf: Box, origin: str, has_moved: bool) -> str:
    marks = []
    for kind, value in leaf.marks or ():
        if kind == labels.LINK:
            value = "" if leaf.holds & labels.SPONSORED else targets.target(value, origin)
        elif kind == labels.MEDIA:
            value = targets.image(value, origin)
        elif has_moved:
            value = _DATETIME.sub("", value)
        if value:
            marks.append(value)
    return "\0" + "\0".join(marks) if marks else ""


def _has_login_form(layout: Layout, shown: int) -> bool:
    if not layout.outline.root.holds & labels.PASSWORD:
        return False
    return any(
        leaf.holds & labels.PASSWORD and (region.zone == Zone.MAIN or shown < _THIN / 4)
        for leaf, region in zip(layout.outline.leaves, layout.owners, strict=True)
    )


def _template(layout: Layout) -> int:
    """The way down to the heading. Unlike the rest of a page, it does not vary with the content."""
    if layout.heading:
        path = path_to(layout.outline.root, layout.heading)
    else:
        path = layout.path
    # Ids often hold the page's own name.
    return digest(" ".join([box.label.name.partition("#")[0] for box in path])) & 0xFFFFFFFF


def _base_url(url: str, base: str) -> str:
    try:
        return urljoin(url, plain(base).strip()) if base else url
    except ValueError:
        return url
