"""Cards: the repeated boxes of a list page, whose order is noise."""

from collections import Counter
from functools import lru_cache
from itertools import groupby

from scrapy_freshness.detection.content import combine
from scrapy_freshness.detection.html import labels
from scrapy_freshness.detection.html.outline import Box
from scrapy_freshness.detection.html.zones import Layout
from scrapy_freshness.detection.words import any_of, word_set

_LONGEST_CARD = 1000
_CARD_TAGS = word_set("a div li article section figure tr table dl")
_ORDERED = frozenset(["ol", "table", "thead", "tr"])
_RANKING = any_of(
    r"(?<!f)rank|leader|\bstanding|chart(?!er)|best[ -]?sell|steps",
    r"\btop ?\d+\b|rangliste|classement|palmarès|排[行名]",
)
_is_ranking = lru_cache(1024)(_RANKING.search)


def shuffled_digests(layout: Layout, digests: list[int]) -> list[int]:
    """Fold the digests of each card's lines into one negative number. Zero stands for nothing."""
    outline = layout.outline
    heading = outline.text(layout.heading)[:100] if layout.heading else ""
    for parent in outline.parents:
        if parent.label.tag in _ORDERED or not (cards := _cards(parent)):
            continue
        caption = outline.lines[cards[0].start - 1] if cards[0].start else ""
        if any(map(_is_ranking, (heading, parent.place, caption if len(caption) < 60 else ""))):
            continue
        for card in filter(_may_be_shuffled, cards):
            kept = [index for index in range(card.start, card.end) if digests[index]]
            inner = [digests[index] for index in kept]
            # A row of a grid is no card itself: its cards move between rows.
            is_row = max(inner, default=0) <= 0 and card.links >= len(inner)
            if not is_row and len({layout.owners[index] for index in kept}) == 1:
                digests[card.start : card.end] = [0] * (card.end - card.start)
                digests[kept[0]] = -in_any_order(inner)
    return digests


def _may_be_shuffled(box: Box) -> bool:
    """A link, or a heading with some text, is a card. A row of cells or a recipe's step is not."""
    if box.end - box.start == 1:
        return bool(box.links) and box.linked * 2 >= box.size
    is_plain = box.label.name != "li" and not all(child.label.tag for child in box.children)
    return bool(box.links or box.holds & labels.IMAGE or is_plain or "card" in box.label.name)


def in_any_order(digests: list[int]) -> int:
    """One digest for a sequence, whichever way each run of three or more cards is ordered."""
    ordered: list[int] = []
    for are_cards, group in groupby(digests, (0).__gt__):
        run = list(map(abs, group))
        ordered += sorted(run) if are_cards and len(run) > 2 else run
    return combine(ordered)


def _cards(parent: Box) -> list[Box]:
    boxes = [
        box
        for box in parent.children
        if (tag := box.label.tag) in _CARD_TAGS or "-" in tag or (box.links and not tag)
        if box.size <= _LONGEST_CARD
    ]
    if len(boxes) < 2:
        return []
    counts = Counter([box.label.name for box in boxes])
    return [box for box in boxes if counts[box.label.name] > 1 or box.label.tag in ("tr", "li")]
