"""Two versions of a document side by side, for a person: what counted, and what was ignored."""

from collections import Counter
from dataclasses import dataclass, field

from scrapy_freshness.detection.content import Block, Content, Region, Zone
from scrapy_freshness.detection.detector import Detector, Verdict
from scrapy_freshness.detection.document import Document
from scrapy_freshness.detection.formats import Reading
from scrapy_freshness.detection.selectors import Selectors
from scrapy_freshness.detection.site import Site

_VOLATILE = "only a relative time, a counter, a stamp, a token or white space"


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
    verdict = detector.judge(new, detector.judge(old, None, site).fingerprint, site)
    before, after = (
        Reading(document, selectors.for_url(document.url), whole=True).content
        for document in (old, new)
    )
    differences: dict[tuple[str, str], RegionDifference] = {}
    for content, other, side in (before, after, "removed"), (after, before, "added"):
        for region, block, reason in _unmatched(content, other):
            name = (block.place if region.zone == Zone.MAIN else "") or region.name
            entry = differences.setdefault((name, reason), RegionDifference(name, reason))
            getattr(entry, side).append(_shown(block))
    found = differences.values()
    return Explanation(
        verdict,
        [entry for entry in found if not entry.reason and verdict.status != "unchanged"],
        [entry for entry in found if entry.reason],
    )


def _unmatched(content: Content, other: Content) -> list[tuple[Region, Block, str]]:
    """The blocks that the other version lacks, each with the reason if it is ignored."""
    others = [block for region in other.regions for block in region.blocks]
    digests = Counter(block.digest for block in others)
    wordings = {(block.digest, _shown(block)) for block in others}
    unmatched = []
    for region in content.regions:
        reason = region.reason if region.zone in (Zone.SIDE, Zone.NOISE) else ""
        for block in region.blocks:
            digests[block.digest] -= 1
            if digests[block.digest] < 0:
                unmatched.append((region, block, reason))
            elif (block.digest, _shown(block)) not in wordings:
                unmatched.append((region, block, reason or _VOLATILE))
    return unmatched


def _shown(block: Block) -> str:
    return " ".join(block.text.split()) or "(not text)"
