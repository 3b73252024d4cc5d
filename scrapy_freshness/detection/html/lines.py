"""Turns the lines of a laid-out page into blocks and digests.

All lines are hashed in bulk, at the speed of C. Python visits only the few that hold a link, a
state, or a word that hints at something volatile.
"""

import re
from itertools import compress, groupby
from operator import attrgetter

from xxhash import xxh3_64_intdigest

from scrapy_freshness.detection import targets
from scrapy_freshness.detection.content import Block, Region, Zone, block, combine
from scrapy_freshness.detection.html import cards, labels, phrases
from scrapy_freshness.detection.html.outline import Box, Mark, Outline
from scrapy_freshness.detection.html.steadying import steady_lines
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.moving_parts import MOVED

_ORIGIN = re.compile(r"[^/]*//[^/?#]*")
_NUMBER = re.compile(r"\d[\d.,]*")
_DATETIME = re.compile(r"datetime=\S*")
_PLACE = attrgetter("place")


def fill(layout: Layout, url: str, whole: bool) -> tuple[int, int]:
    """Give each region its blocks and its digest, and return `Content.visible`."""
    outline = layout.outline
    spans, start = [], 0
    said = outline.lines.copy()
    for region, members in groupby(layout.owners):
        end = start + len([*members])
        if region.zone != Zone.NOISE:
            spans.append((region, start, end))
        else:
            said[start:end] = [""] * (end - start)
            if whole:
                region.blocks += [block(_in_full(outline, line), "") for line in range(start, end)]
        start = end
    if not outline.root.holds & labels.SELECTED:
        steady_lines(said, layout)
    if layout.main.holds & labels.BUTTON:
        _set_aside_buttons(said, layout)
    _add_marks(said, layout, url)

    # White space is dropped, not collapsed: formatters add it around inline elements.
    compact = "\x7f".join(said).encode().translate(None, b" \t\n\r\f").split(b"\x7f")
    digests = [xxh3_64_intdigest(line) >> 1 if line else 0 for line in compact]
    texts = [_in_full(outline, line) for line in range(len(said))] if whole else outline.lines
    in_order: list[int] = []
    for region, start, end in spans:
        if region.zone < Zone.SIDE:
            in_order += filter(None, digests[start:end])
        places = map(_PLACE, outline.leaves[start:end])
        blocks = map(Block, texts[start:end], digests[start:end], places)
        region.blocks += compress(blocks, digests[start:end])

    folded = cards.shuffled_digests(layout, digests)
    counted: list[int] = []
    by_region: dict[Region, list[int]] = {}
    for region, start, end in spans:
        values = [*filter(None, folded[start:end])]
        by_region.setdefault(region, []).extend(values)
        if region.zone < Zone.SIDE:
            counted += values
    for region, values in by_region.items():
        region.in_body = True
        region.digest = cards.in_any_order(values)
    return cards.in_any_order(counted), combine(in_order)


def _in_full(outline: Outline, line: int) -> str:
    """A line with its targets and states, as `diff` shows it."""
    marks = [
        value[:200].replace("\ufdd1", " ").strip()
        for kind, value in outline.marks.get(line, ())
        if kind != labels.ANCHOR
    ]
    return " ".join([*outline.lines[line].split(), *(f"[{mark}]" for mark in marks)])


def _add_marks(said: list[str], layout: Layout, url: str) -> None:
    """Add to each line its link targets, images and states."""
    outline, owners = layout.outline, layout.owners
    origin = found[0] if (found := _ORIGIN.match(url)) else ""
    noise = {region for region in layout.regions if region.zone == Zone.NOISE}
    for line, marks in outline.marks.items():
        if owners[line] not in noise:
            said[line] += _spell(marks, outline.leaves[line], origin, MOVED in said[line])


def _set_aside_buttons(said: list[str], layout: Layout) -> None:
    """Give the labels of buttons a region of their own, where a split test can be learned."""
    outline = layout.outline
    wording = Region("buttons", Zone.WORDING, "the wording of a button")
    for line in range(layout.main.start, layout.main.end):
        leaf, text = outline.leaves[line], outline.lines[line]
        is_button = leaf.holds & labels.BUTTON and layout.owners[line] is layout.content
        if is_button and _is_call_to_action(leaf, text):
            wording.blocks.append(block(" ".join(text.split()), leaf.place))
            said[line], outline.lines[line] = "\0button", ""  # it still counts that there is one
    if wording.blocks:
        wording.blocks.sort(key=attrgetter("digest"))
        layout.regions.append(wording.seal())


def _is_call_to_action(leaf: Box, text: str) -> bool:
    """A line that is only a button, whose label says nothing of price or availability."""
    return (
        4 <= leaf.size <= 40
        and (leaf.label.tag == "button" or (leaf.links == 1 and leaf.size <= leaf.linked))
        and not (leaf.holds | leaf.around) & (labels.SELECTED | labels.HIDDEN)
        and not _NUMBER.search(text)
        and not phrases.AVAILABILITY.search(text)
    )


def _picture(mark: str, origin: str) -> str:
    """An image's description and addresses, of which a lazy loader keeps several."""
    description, *urls = mark.split("\ufdd1")
    lasting = [address for url in urls if (address := targets.image(url, origin))]
    return " ".join([description, *dict.fromkeys(lasting)]) if lasting or not urls else ""


def _spell(marks: list[Mark], leaf: Box, origin: str, has_moved: bool) -> str:
    values = []
    for kind, value in marks:
        if kind == labels.LINK:
            value = "" if leaf.holds & labels.SPONSORED else targets.target(value, origin)
        elif kind == labels.MEDIA:
            value = _picture(value, origin)
        elif has_moved:
            value = "" if kind == labels.ANCHOR else _DATETIME.sub("", value)
        if value:
            values.append(value)
    return "\0" + "\0".join(values).replace("\x7f", "\1") if values else ""
