"""Cards: the repeated boxes of a list page, whose order is noise and whose contents are hints."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import groupby
from urllib.parse import urljoin

from scrapy_freshness.detection.content import Zone, combine, digest
from scrapy_freshness.detection.html import labels, phrases
from scrapy_freshness.detection.html.outline import Box, Outline
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.volatile import is_count, steady
from scrapy_freshness.detection.words import any_of, word_set

_LONGEST_CARD = 1000
_CARD_TAGS = word_set("a div li article section figure tr table dl")
_ORDERED = frozenset(["ol", "table", "thead", "tr"])
_RANKING = any_of(
    r"(?<!f)rank|leader|\bstanding|chart(?!er)|best[ -]?sell|steps",
    r"\btop ?\d+\b|rangliste|classement|palmarès|排[行名]",
)
_RANK = re.compile(r"^#?\d{1,3}[.)](?: |$)")
_BARE_RANK = re.compile(r"#?\d{1,4}")


def shuffled_digests(layout: Layout, digests: list[int]) -> list[int]:
    """Fold the digests of each card's lines into one negative number. Zero stands for nothing."""
    outline = layout.outline
    if layout.heading and _RANKING.search(outline.text(layout.heading)):
        return digests
    for parent in outline.parents:
        if parent.label.tag in _ORDERED or not (cards := _cards(parent)):
            continue
        caption = outline.lines[cards[0].start - 1] if cards[0].start else ""
        if _is_ranking(parent.place) or (len(caption) < 60 and _is_ranking(caption)):
            continue
        for card in cards:
            start, end = card.start, card.end
            if end - start == 1:
                if card.linked * 2 >= card.size and card.links:
                    digests[start] = -abs(digests[start])
            elif card.links or card.holds & labels.IMAGE or _is_plain_card(card):
                _fold(card, layout, digests)
    return digests


@lru_cache(1024)
def _is_ranking(name: str) -> bool:
    return bool(_RANKING.search(name))


def _is_plain_card(box: Box) -> bool:
    """A heading with some text is a card. A row of cells, or a step of a recipe, is not."""
    has_cells = all(child.label.tag for child in box.children)
    return "card" in box.label.name or (box.label.name != "li" and not has_cells)


def _fold(card: Box, layout: Layout, digests: list[int]) -> None:
    kept = [index for index in range(card.start, card.end) if digests[index]]
    if not kept or any(layout.owners[index] is not layout.owners[kept[0]] for index in kept):
        return
    inner = [digests[index] for index in kept]
    # A row of a grid is no card itself: its cards move between rows.
    if max(inner) > 0 or card.links < len(inner):
        digests[card.start : card.end] = [0] * (card.end - card.start)
        digests[kept[0]] = -in_any_order(inner)


def in_any_order(digests: list[int]) -> int:
    """One digest for a sequence, whichever way each run of three or more cards is ordered."""
    if not digests or min(digests) > 0:
        return combine(digests)
    ordered: list[int] = []
    for are_cards, group in groupby(digests, (0).__gt__):
        run = list(map(abs, group))
        ordered += sorted(run) if are_cards and len(run) > 2 else run
    return combine(ordered)


def _cards(parent: Box) -> list[Box]:
    boxes = [
        box
        for box in parent.children
        if box.size <= _LONGEST_CARD
        and (
            box.label.tag in _CARD_TAGS or "-" in box.label.tag or (box.links and not box.label.tag)
        )
    ]
    if len(boxes) < 2:
        return []
    names = [box.label.name for box in boxes]
    if len(set(names)) == 1:
        return boxes
    counts = Counter(names)
    return [box for box in boxes if counts[box.label.name] > 1 or box.label.tag in ("tr", "li")]


def card_digests(layout: Layout, base_url: str) -> dict[str, int]:
    """For each link in a card, a digest of the card's text and states, wherever it stands."""
    outline = layout.outline
    found: defaultdict[str, set[int]] = defaultdict(set)
    counters = outline.counter_lines()
    taken: set[int] = set()  # lines of inner cards, which come first
    for parent in outline.parents:
        if parent.links < 2:
            continue
        cards = [card for card in _cards(parent) if _holds_something(card, outline)]
        linked = [_links(card, layout) for card in cards]
        if len({links[0] for links in linked if links}) < 2:
            continue  # the parts of one card, which link to the same page
        ranked = _are_ranked(cards, outline)
        for card, links in zip(cards, linked, strict=True):
            if not links or not taken.isdisjoint(range(card.start, card.end)):
                continue
            summary = _summary(card, layout, ranked, counters)
            for link in links:
                found[link].add(summary)
            taken.update(range(card.start, card.end))
    digests = {}
    for link, summaries in found.items():
        if len(summaries) <= 2:  # more is an author or a category that the cards share
            try:
                digests[urljoin(base_url, link)] = sum(summaries) & 0xFFFFFFFF
            except ValueError:
                continue
    return digests


def _holds_something(card: Box, outline: Outline) -> bool:
    """Whether a card is more than the name of the page that it links to."""
    if not card.links:
        return False
    if card.size - card.linked > card.links or card.holds & labels.FACT:
        return True
    texts = [*filter(None, outline.lines[card.start : card.end])]
    return len(texts) > card.links or any(map(phrases.PRICE.search, texts))


def _links(card: Box, layout: Layout) -> list[str]:
    if all(region.zone >= Zone.NOISE for region in layout.owners[card.start : card.end]):
        return []
    targets = map(str.strip, layout.outline.targets(card))
    return [url for url in targets if not url.startswith(("#", "javascript:", "mailto:", "tel:"))]


def _are_ranked(cards: list[Box], outline: Outline) -> bool:
    """Whether each card begins with its position."""
    firsts = [outline.lines[card.start] for card in cards]
    if not all(map(_BARE_RANK.fullmatch, firsts)):
        return False
    ranks = [int(first.lstrip("#")) for first in firsts]
    return ranks == list(range(ranks[0], ranks[0] + len(ranks)))


def _summary(card: Box, layout: Layout, ranked: bool, counters: set[int]) -> int:
    parts: list[str] = []
    above = ""
    for index in range(card.start + ranked, card.end):
        text = layout.outline.lines[index]
        if layout.owners[index].zone >= Zone.NOISE or index in counters:
            continue
        if not is_count(text, above):
            parts.append(steady(text if parts else _RANK.sub("", text)))
        parts += [
            state for kind, state in layout.outline.marks.get(index, ()) if kind == labels.INLINE
        ]
        above = text
    return digest("".join("|".join(parts).split()))
