"""Two versions of a document side by side, for a person: what counted, and what was ignored."""

from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

from scrapy_freshness.detection.comparison import compare, lacking, look_closer
from scrapy_freshness.detection.content import Block, Zone
from scrapy_freshness.detection.detector import Detector, Verdict
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.reading import Reading
from scrapy_freshness.detection.selectors import Selectors
from scrapy_freshness.detection.site import Site

_MOST_ALIGNED = 2000  # blocks; aligning takes quadratic time


@dataclass(slots=True)
class RegionDifference:
    region: str
    reason: str  # why it was ignored, or "" if it counted
    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


def explain(
    old: Document, new: Document, selectors: Selectors
) -> tuple[Verdict, list[RegionDifference]]:
    """Judge `new` against `old`, on a site of which nothing has been learned."""
    detector, site = Detector(selectors), Site()
    verdict = detector.judge(new, detector.judge(old, None, site).fingerprint, site, old)
    before, after = (
        Reading(each, selectors.for_url(each.url, thorough=True)) for each in (old, new)
    )
    differences = compare(after, before.fingerprint, False, Site())
    if verdict.status == "unchanged":
        look_closer(differences, before.content, after.content, site)
    lost, gained = (version.content.blocks(Zone.EXCLUDED) for version in (before, after))
    sides = [("selectors", "your selectors", lost, gained)]
    for each in differences:
        was = each.find_old(before.content)
        region = each.region if each.region.name else was
        reason = region.reason if region.zone == Zone.NOISE else each.excuse
        name = "" if region.zone == Zone.MAIN else region.name
        sides.append((name, reason, was.blocks, each.region.blocks))
    entries: dict[tuple[str, str], RegionDifference] = {}
    for name, reason, lost, gained in sides:
        removed, added = _unmatched(lost, gained)
        is_spacing = [*map(_shown, removed)] == [*map(_shown, added)]
        for side, blocks in ("removed", removed), ("added", added):
            for block in blocks:
                key = name or block.place, reason
                texts = getattr(entries.setdefault(key, RegionDifference(*key)), side)
                texts.append(repr(block.text) if is_spacing else _shown(block))
    return verdict, [*entries.values()]


def excerpt(text: str, others: list[str], width: int) -> str:
    """The part of a long text where it parts from its closest counterpart."""
    if len(text) <= width:
        return text
    same = max((sum(takewhile(bool, map(eq, text, other))) for other in others[:50]), default=0)
    start = max(same - width // 3, 0)
    end = start + width
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def _unmatched(old: list[Block], new: list[Block]) -> tuple[list[Block], list[Block]]:
    """The blocks that only one side has. If there are none, those that moved, and from where."""
    removed, added = lacking(old, new), lacking(new, old)
    if removed or added:
        return removed, added
    first = next((n for n, block in enumerate(old) if block.digest != new[n].digest), len(old))
    before, after = (
        [block.digest for block in side[first:][:_MOST_ALIGNED]] for side in (old, new)
    )
    for kind, *ends in SequenceMatcher(None, before, after).get_opcodes():
        for side, moved, (start, end) in (old, removed, ends[:2]), (new, added, ends[2:]):
            for n in range(first + start, first + end) if kind != "equal" else ():
                where = f"after {_shown(side[n - 1])[:40]}" if n else "first"
                moved.append(Block(_shown(side[n]), 0, side[n].place, where))
    return removed, added


def _shown(block: Block) -> str:
    marks = [f"[{mark[:200]}]" for mark in block.marks.split("\0") if mark]
    return " ".join([*block.text.split(), *marks]) or "(not text)"
