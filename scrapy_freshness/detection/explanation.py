"""Two versions of a document side by side, for a person: what counted, and what was ignored."""

from collections import Counter
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from scrapy_freshness.detection.comparison import compare, look_closer
from scrapy_freshness.detection.content import Block, Region, Zone
from scrapy_freshness.detection.detector import Detector, Verdict
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.formats import Reading
from scrapy_freshness.detection.selectors import Selectors
from scrapy_freshness.detection.site import Site
from scrapy_freshness.detection.version import Version

_MOST_ALIGNED = 2000  # blocks; aligning takes quadratic time


@dataclass(slots=True)
class RegionDifference:
    region: str
    reason: str  # why it was ignored
    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Explanation:
    verdict: Verdict
    counted: list[RegionDifference]
    ignored: list[RegionDifference]


def explain(old: Document, new: Document, selectors: Selectors) -> Explanation:
    """Judge `new` against `old`, on a site of which nothing has been learned."""
    detector, site = Detector(selectors), Site()
    verdict = detector.judge(new, detector.judge(old, None, site).fingerprint, site, old)
    before, after = (
        Version(Reading(document, selectors.for_url(document.url, thorough=True)))
        for document in (old, new)
    )
    differences = compare(after, before.fingerprint, False, Site())
    if verdict.status == "unchanged":
        look_closer(differences, before.content, after.content, site)
    olds = {(region.key, region.digest): region for region in before.regions}
    pairs = [
        (olds[each.old.key, each.old.digest] if each.old else each.region, each)
        for each in differences
    ]
    entries: dict[tuple[str, str], RegionDifference] = {}

    def add(region: Region, reason: str, removed: list[Block], added: list[Block]) -> None:
        for side, blocks in zip(("removed", "added"), _unmatched(removed, added), strict=True):
            for block in blocks:
                name = (block.place if region.zone == Zone.MAIN else "") or region.name
                entry = entries.setdefault((name, reason), RegionDifference(name, reason))
                getattr(entry, side).append(_shown(block))

    for was, each in pairs:
        region = each.region if each.region.name else was
        reason = region.reason if region.zone == Zone.NOISE else each.excuse
        add(region, reason, was.blocks if each.old else [], each.region.blocks)
    excluded = (version.content.blocks(Zone.EXCLUDED) for version in (before, after))
    add(Region("selectors", Zone.EXCLUDED), "your selectors", *excluded)
    found = entries.values()
    return Explanation(verdict, [e for e in found if not e.reason], [e for e in found if e.reason])


def _unmatched(old: list[Block], new: list[Block]) -> tuple[list[Block], list[Block]]:
    """The blocks that only one side has. If there are none, those that have moved."""
    removed, added = _lacking(old, new), _lacking(new, old)
    if removed or added:
        return removed, added
    moved = [index for index, block in enumerate(old) if block.digest != new[index].digest]
    span = slice(moved[0], moved[-1] + 1) if moved else slice(0)
    old, new = old[span][:_MOST_ALIGNED], new[span][:_MOST_ALIGNED]
    matcher = SequenceMatcher(None, [b.digest for b in old], [b.digest for b in new])
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            removed += _placed(old, old_start, old_end)
            added += _placed(new, new_start, new_end)
    return removed, added


def _placed(blocks: list[Block], start: int, end: int) -> list[Block]:
    """Blocks that have moved, each with what it follows."""
    where = f"after {_shown(blocks[start - 1])[:40]}" if start else "earlier"
    return [Block(f"{_shown(b)} ({where})", b.digest, b.place) for b in blocks[start:end]]


def _lacking(blocks: list[Block], others: list[Block]) -> list[Block]:
    counts, lacking = Counter(block.digest for block in others), []
    for block in blocks:
        counts[block.digest] -= 1
        if counts[block.digest] < 0:
            lacking.append(block)
    return lacking


def _shown(block: Block) -> str:
    marks = [f"[{mark[:200]}]" for mark in block.marks.split("\0") if mark]
    return " ".join([*block.text.split(), *marks]) or "(not text)"
