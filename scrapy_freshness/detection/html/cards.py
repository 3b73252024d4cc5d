"""Cards: the repeated boxes of a list page, whose order is noise and whose contents are hints."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from urllib.parse import urljoin

from scrapy_freshness.detection.content import Zone, combine, digest
from scrapy_freshness.detection.html import labels, phrases
from scrapy_freshness.detection.html.outline import Box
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
_is_ranking = lru_cache(1024)(_RANKING.search)
_RANK = re.compile(r"^#?\d{1,3}[.)](?: |$)")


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


def card_digests(layout: Layout, base_url: str) -> dict[str, int]:
    """For each link in a card, a digest of the card's text and states, wherever it stands."""
    outline = layout.outline
    found: defaultdict[str, set[int]] = defaultdict(set)
    counters = outline.counter_lines()
    taken: set[int] = set()  # lines of inner cards, which come first
    for parent in [parent for parent in outline.parents if parent.links > 1]:
        cards = {card: links for card in _cards(parent) if (links := _links(card, layout))}
        if len({links[0] for links in cards.values()}) < 2:
            continue  # the parts of one card, which link to the same page
        if len(cards) == 2 and not any(card.label.tag for card in cards):
            continue  # the halves of one line, around an element such as <relative-time>
        firsts = [outline.lines[card.start].lstrip("#") for card in cards]
        ranks = [int(first) for first in firsts if first.isdecimal() and len(first) < 5]
        is_ranked = bool(ranks) and ranks == [*range(ranks[0], ranks[0] + len(cards))]
        for card, links in cards.items():
            if taken.isdisjoint(lines := range(card.start, card.end)):
                taken.update(lines)
                summary = _summary([n for n in lines[is_ranked:] if n not in counters], layout)
                for link in links:
                    found[link].add(summary)
    digests = {}
    for link, summaries in found.items():
        with suppress(ValueError):
            if len(summaries) <= 2:  # more is an author or a category that the cards share
                digests[urljoin(base_url, link)] = sum(summaries) & 0xFFFFFFFF
    return digests


def _links(card: Box, layout: Layout) -> list[str]:
    """The targets of a card that is no noise, and is more than the name of what it links to."""
    texts = [*filter(None, layout.outline.lines[card.start : card.end])]
    says_more = max(card.size - card.linked, len(texts)) > card.links or card.holds & labels.FACT
    is_noise = all(region.zone >= Zone.NOISE for region in layout.owners[card.start : card.end])
    if is_noise or not (says_more or any(map(phrases.PRICE.search, texts))):
        return []
    targets = map(str.strip, layout.outline.targets(card))
    return [url for url in targets if not url.startswith(("#", "javascript:", "mailto:", "tel:"))]


def _summary(lines: list[int], layout: Layout) -> int:
    outline, parts = layout.outline, list[str]()
    for line in lines:
        text = outline.lines[line]
        if layout.owners[line].zone < Zone.NOISE:
            if not (parts and is_count(text, outline.lines[line - 1])):
                parts.append(steady(text if parts else _RANK.sub("", text)))
            parts += [state for kind, state in outline.marks.get(line, ()) if kind == labels.INLINE]
    return digest("".join("|".join(parts).split()))
