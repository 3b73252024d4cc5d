"""Compares a page with its last version, region by region, in the light of the site's habits."""

import re
from collections import Counter

from msgspec import Struct

from scrapy_freshness.detection import site as learned
from scrapy_freshness.detection.content import Block, Content, Region, Zone, combine, digest
from scrapy_freshness.detection.fingerprint import Fingerprint, RegionPrint, chunked
from scrapy_freshness.detection.site import Habits, Site

_DIGITS = re.compile(r"\d+")
_CHURN = 2  # differences in a row, after which a margin is noise


class Difference(Struct):
    """How much of the content differs, and the blocks that are new."""

    size: float
    kept: float  # the share of the old content that is still there
    added: list[Block]
    removed: int  # chunks


def region_prints(content: Content) -> list[tuple[Region, RegionPrint]]:
    return [
        (region, RegionPrint(digest(region.name) >> 31, region.zone, region.digest, _shape(region)))
        for region in content.regions
        if region.zone != Zone.NOISE
    ]


def _shape(region: Region) -> int:
    if region.zone != Zone.MARGIN:
        return 0
    return digest(_DIGITS.sub("", " ".join([block.text for block in region.blocks]))) >> 31


def content_digests(content: Content) -> tuple[int, int]:
    """Of all that counts before any learning, with each of the digests in `Content.visible`."""
    others = [
        region.digest
        for region in content.regions
        if not region.in_body and region.zone not in (Zone.SIDE, Zone.NOISE)
    ]
    shuffled, in_order = content.visible
    return combine([shuffled, *others]), combine([in_order, *others])


def measure(blocks: list[Block], old: Fingerprint) -> Difference:
    unmatched = Counter(old.chunk_digests())
    added: list[Block] = []
    start = 0
    for chunk, end in zip(*chunked(blocks, old.level), strict=True):
        if unmatched.get(chunk):
            unmatched[chunk] -= 1
        else:
            added += blocks[start:end]
        start = end
    size, new = total_size(blocks), total_size(added)
    kept = min(size - new, old.size)
    share = 1 - kept / max(size, old.size, 1)
    return Difference(share, kept / max(old.size, 1), added, unmatched.total())


def total_size(blocks: list[Block]) -> int:
    return sum([len(block.text) or 20 for block in blocks])  # an image is worth a few words


class Comparison:
    """Decides which regions changed, and teaches the site as it goes."""

    def __init__(self, regions: list[tuple[Region, RegionPrint]], site: Site, url: str) -> None:
        self._regions = regions
        self._site = site
        self._page = digest(url) >> 31
        self._main = combine([new.digest for _, new in regions if new.zone == Zone.MAIN]) >> 31
        self.changed: list[Region] = []
        self.excused: list[tuple[Region, str]] = []
        self.lost_region = False
        self.learned_change = False  # a change that only the site's habits reveal

    def observe(self) -> None:
        """Learn from a page that has no last version."""
        for _, new in self._regions:
            if new.zone != Zone.MAIN:
                self._site.habits(new.key).observe(new.digest >> 31, self._page, self._main)

    def against(self, last: list[RegionPrint], rested: bool) -> None:
        # Regions pair up by content first, because a deploy can rename them all.
        olds = list(last)
        for stored in olds:
            stored.still |= rested
        same = [_take(olds, "digest", new.digest) for _, new in self._regions]
        for (region, new), twin in zip(self._regions, same, strict=True):
            old = twin or _take(olds, "key", new.key)
            if new.zone == Zone.MAIN:
                if not twin:
                    self.changed.append(region)
                continue
            habits = self._site.habits(new.key)
            value = new.digest >> 31
            if twin:
                new.still = True
                if twin.on_trust and not habits.is_site_wide(value, self._page):
                    self.changed.append(region)  # no other page followed, so it was this page's own
                    self.learned_change = True
            elif excuse := self._excuse(region, new, old, habits):
                self.excused.append((region, excuse))
            else:
                self.changed.append(region)
                self.learned_change |= new.zone == Zone.SIDE
            if old:
                if rested:
                    habits.compare(False, False)
                habits.compare(not twin, new.shape != old.shape)
            habits.observe(value, self._page, self._main)
        self.lost_region = any(map(self._is_missed, olds))

    def _excuse(
        self,
        region: Region,
        new: RegionPrint,
        old: RegionPrint | None,
        habits: Habits,
    ) -> str:
        """Why a difference outside the main content does not count, or "" if it does."""
        value = new.digest >> 31
        if old and old.zone == Zone.MAIN:
            return ""
        if new.zone == Zone.SIDE:
            return "" if habits.is_page_specific and old and old.still else region.reason
        if new.zone == Zone.WORDING:
            if not old or value not in habits.values:
                habits.returns = 0
                return ""
            habits.returns = min(habits.returns + 1, 3)
            return learned.SPLIT_TEST if habits.returns == 3 and habits.churn >= _CHURN else ""
        is_restless = habits.churn >= _CHURN and not (old and old.still)
        if is_restless and (habits.word_churn >= _CHURN or (old and old.shape == new.shape)):
            return learned.CHURN
        if old and old.digest >> 31 not in habits.shared:
            return ""
        # The step from one site-wide value to the next lowers the score for a while.
        is_following = old and habits.sameness >= 0 and habits.is_site_wide(value, self._page)
        new.on_trust = bool(habits.is_template or is_following)
        return learned.TEMPLATE if new.on_trust else ""

    def _is_missed(self, old: RegionPrint) -> bool:
        """Whether the loss of a region is a change."""
        if old.zone in (Zone.MAIN, Zone.WORDING):
            return True
        habits = self._site.habits(old.key)
        if old.zone == Zone.SIDE:
            return habits.is_page_specific and old.still
        return not habits.is_template and (habits.word_churn < _CHURN or old.still)


def _take(prints: list[RegionPrint], field: str, value: int) -> RegionPrint | None:
    for index, candidate in enumerate(prints):
        if getattr(candidate, field) == value:
            return prints.pop(index)
    return None
